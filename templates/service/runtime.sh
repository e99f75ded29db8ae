# What starts the service. RUNTIME names one of runtimes/, which defines RUNTIME_NAME for each name;
# commands.sh says what each is for, and has the default for those that do nothing there.
# Needs the settings of fleet.service.runtimes.

# What the runtime knows of the service, in its own terms.
declare -gA PROPERTY=()
#% include "service/containers/client.sh"
#% include "service/runtimes/commands.sh"
#% include "service/runtimes/systemd.sh"
#% include "service/runtimes/container.sh"
#% include "service/runtimes/compose.sh"
#% include "service/runtimes/supervisor.sh"

AS_OPERATOR=()
if ((EUID == 0 && ${OPERATOR_UID:-0} != 0)); then
    AS_OPERATOR=(setpriv "--reuid=$OPERATOR_UID" "--regid=$OPERATOR_GID" --init-groups --
        env "HOME=$OPERATOR_HOME" "USER=$OPERATOR" "LOGNAME=$OPERATOR" "PATH=$OPERATOR_PATH"
        "XDG_RUNTIME_DIR=/run/user/$OPERATOR_UID")
fi

runtime() { # NAME ARGUMENT...
    if declare -F "${RUNTIME}_$1" >/dev/null; then
        "${RUNTIME}_$1" "${@:2}"
    elif [[ $RUNTIME == compose ]] && declare -F "container_$1" >/dev/null; then
        "container_$1" "${@:2}"
    else
        "commands_$1" "${@:2}"
    fi
}

port_is_open() {
    local hex
    printf -v hex ' %04X ' "$PORT"
    [[ $(listening_sockets) == *"$hex"* ]]
}
