#% include "lib/gpus.sh"

main() {
    report_gpus
}
