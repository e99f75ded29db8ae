# Everything for looking at a service, in the order that the parts need.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/secrets.sh"
#% include "lib/variables.sh"
#% include "lib/files.sh"
#% include "lib/http.sh"
#% include "service/runtime.sh"
#% include "service/load.sh"
