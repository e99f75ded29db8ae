#!/usr/bin/env bash
# Follows setup.sh. supervisor is installed and not enabled. It keeps its Python to itself, so that
# the tests still show that fleet needs none on a host.
set -euo pipefail

rm /etc/systemd/system/multi-user.target.wants/supervisor.service
mv "$(realpath /usr/bin/python3)" /usr/lib/supervisor-python
rm /usr/bin/python3
sed -i '1c #!/usr/lib/supervisor-python' /usr/bin/supervisor{d,ctl}
