# The windows that this account can see.
#% include "lib/base.sh"
#% include "lib/processes.sh"
#% include "lib/windows.sh"

main() {
    report_windows
}
