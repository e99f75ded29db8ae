# What starts the service. RUNTIME names one of runtimes/, and each of those defines RUNTIME_NAME
# for the same names; commands.sh says what each is for. Needs the settings of fleet.service.runtimes.

# What the runtime knows of the service, in its own terms.
declare -gA PROPERTY=()
#% include "service/runtimes/commands.sh"
#% include "service/runtimes/systemd.sh"

AS_OPERATOR=()
if ((EUID == 0 && ${OPERATOR_UID:-0} != 0)); then
    AS_OPERATOR=(setpriv "--reuid=$OPERATOR_UID" "--regid=$OPERATOR_GID" --init-groups --
        env "HOME=$OPERATOR_HOME" "USER=$OPERATOR" "LOGNAME=$OPERATOR" "PATH=$OPERATOR_PATH"
        "XDG_RUNTIME_DIR=/run/user/$OPERATOR_UID")
fi

runtime() { # NAME ARGUMENT...
    "${RUNTIME}_$1" "${@:2}"
}

port_is_open() {
    local hex
    printf -v hex ' %04X ' "$PORT"
    [[ $(listening_sockets) == *"$hex"* ]]
}
