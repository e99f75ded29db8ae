# Whether the system manager may be reloaded.
#% include "service/containers/at_risk.sh"

main() {
    section containers containers_at_risk
}
