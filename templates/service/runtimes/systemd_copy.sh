# Copies of the unit, so that systemd itself gives a process what it gives production. One that only
# sleeps shows the start's environment, its view of the files, and whether it would work. Arms are
# copies too. A new file in the runtime folder is loaded with no daemon-reload.

COPY='' COPY_FAILURE=''
# With this line a unit that `fleet serve` wrote puts its last log aside. An arm has a log of its own.
LOG_ROTATION='^ExecStartPre=-\+.bin.mv -f .*log.server\.log\.1"?$'

copy_name() { # STEM: sets COPY and COPY_FILE; an instance keeps its name, which %i and %I stand for
    COPY=$1.service COPY_FILE=/run/systemd/system
    [[ $UNIT != *@* ]] || COPY=$1@${UNIT#*@}
    COPY=${COPY%.service}.service
    [[ $SCOPE == system ]] || COPY_FILE=${XDG_RUNTIME_DIR:-/run/user/$UID}/systemd/user
    [[ $SCOPE == system || ${#AS_OPERATOR[@]} -eq 0 ]] || COPY_FILE=/run/user/$OPERATOR_UID/systemd/user
    COPY_FILE+=/$COPY
}

write_copy() { # SED_SCRIPT for the unit's own settings, OVERRIDES
    local text=$UNIT_TEXT prefix=${PROPERTY[Id]%.service} instance='' as=()
    [[ $prefix != *@* ]] || prefix=${prefix%%@*} instance=@%i
    text=${text//%%/$'\1'} text=${text//%n/%N.service} text=${text//%N/%p$instance}
    text=${text//%[pP]/"$prefix"} text=${text//%[jJ]/"${prefix##*-}"} text=${text//$'\1'/%%}
    [[ $SCOPE == system ]] || as=("${AS_OPERATOR[@]}")
    # shellcheck disable=SC2016 # For the inner shell.
    {
        printf '%s\n' "$text" | sed -E 's/^\[(Unit|Install)\]/[X-\1]/; s/^(Standard\w+=)truncate:/\1append:/' | sed -E "$1"
        printf '%s\n' '[Unit]' "Description=fleet's copy of $prefix" DefaultDependencies=no
        printf '%s\n' '[Service]' Type=exec Restart=no PIDFile= ExecStart= ExecStartPost= ExecStop= ExecReload= \
            WatchdogSec=0 KillMode=control-group SendSIGKILL=yes TimeoutStopSec=5 "Slice=${PROPERTY[Slice]}"
        [[ ${PROPERTY[DynamicUser]:-} != yes ]] || printf '%s\n' "User=${PROPERTY[User]}" "Group=${PROPERTY[Group]}"
        printf '%s\n' "$2"
    } | sed -E '/^(BusName|Sockets|FailureAction|StartLimitAction)=/d' |
        "${as[@]}" sh -c 'mkdir -p -- "${1%/*}" && umask 077 && cat >"$1"' - "$COPY_FILE"
}

start_copy() { # SECONDS
    in_scope "$1" systemctl start -- "$COPY" && return
    # The manager notices a new file by its folder's time, which may not have moved.
    [[ $(unit_property LoadState "$COPY") == not-found ]] && sleep 0.02 && touch -- "${COPY_FILE%/*}" &&
        in_scope "$1" systemctl start -- "$COPY"
}

# ExecStartEx came in 243, after all that a copy needs. RHEL 8's 239 has all of it but the : prefix.
can_copy() {
    [[ -z ${PROPERTY[ExecStartEx]:-} ]] || return 0
    ((${#EXEC_START[@]})) &&
        in_scope 10 systemd-run --quiet --collect --property={Type=exec,StandardOutput=append:/dev/null} true
}

systemd_enter() {
    local line pid='' command='ExecStart=sleep 900' said
    # Of the commands before the start, only those that change nothing are run.
    local checks='/^Exec(StartPre|Condition)=/{/=[-+]*(\S*\/)?(test|\[|mountpoint|findmnt|ls|stat|grep|false)( [^!]*)?$/!d}'
    [[ ${PROPERTY[LoadState]:-} == loaded && ($SCOPE == user || ($EUID == 0 && -z ${FLEET_HOST_DIR:-})) ]] || return 0
    can_copy || return 0
    # A disk image must not be mounted a second time while production may write to it.
    [[ -z ${PLAIN_VIEW:-} ]] && ! has_setting 'RootImage|MountImages' || return 0
    # A user's manager may have no bus. It then hands the words to a shell.
    line=$(last_setting ExecStart)
    ((${#EXEC_START[@]})) || command="ExecStart=:bash -c 'sleep 900; :' $line"
    # Told to preserve a dynamic user's runtime folder, systemd would move it. The copy borrows it.
    if [[ ${PROPERTY[DynamicUser]:-}/${PROPERTY[RuntimeDirectoryPreserve]:-} == yes/no && -n ${PROPERTY[RuntimeDirectory]:-} ]]; then
        line=/run/${PROPERTY[RuntimeDirectory]// / /run/}
        command+=$'\nRuntimeDirectory=\n'"ReadWritePaths=-${line// / -}"$'\n'"Environment=RUNTIME_DIRECTORY=${line// /:}"
    fi
    copy_name "fleet-look-$BASHPID$RANDOM"
    write_copy "$checks" "$command"$'\nExecStopPost=\nRuntimeDirectoryPreserve=yes' || return 0
    start_copy 10
    said=$(unit_properties LoadState,Result,ExecMainStatus,MainPID "$COPY")
    rm -f -- "$COPY_FILE"
    [[ $said =~ MainPID=([1-9][0-9]*) ]] && pid=${BASH_REMATCH[1]}
    if [[ -n $pid ]] && take_view "$pid"; then
        PROPERTY[copied]=1
    else
        # A command before the start may be the first to meet the fault.
        [[ $(unit_property ExecCondition,ExecStartPre "$COPY") =~ status=(2[0-9][0-9]) ]] && said+=" ExecMainStatus=${BASH_REMATCH[1]}"
        COPY_FAILURE="copy ${said//$'\n'/ }"
        systemd_leave
        in_scope 10 systemctl reset-failed -- "${COPY_FILE##*/}"
    fi
    return 0
} 2>/dev/null

take_view() { # PID
    local ARGV ENVIRONMENT entry groups enter=(nsenter --target "$1" --mount --root --wd)
    local of_one_start='^(INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|NOTIFY_SOCKET|MEMORY_PRESSURE_[A-Z]+)='
    read_process "$1" || return
    if ((${#EXEC_START[@]} == 0)) && [[ ${ARGV[3]:-} =~ ^([-+\!:@]*)(.+) ]]; then
        [[ ${BASH_REMATCH[1]} == *@* ]] && entry=4 || entry=3
        ARGV[3]=${BASH_REMATCH[2]}
        take_words "${ARGV[3]}" "${ARGV[@]:entry}"
    fi
    BASE_ENVIRONMENT=() UNSEEN=''
    for entry in "${ENVIRONMENT[@]}"; do
        [[ $entry =~ $of_one_start ]] || BASE_ENVIRONMENT+=("$entry")
    done
    # The copy's credentials are in a folder of its own name.
    ALIAS=("/credentials/${PROPERTY[Id]}" "/credentials/$COPY")
    if [[ $(<"/proc/$1/status") =~ Uid:.([0-9]+).*Gid:.([0-9]+).*Groups:.([0-9 ]*) ]]; then
        SERVICE_UID=${BASH_REMATCH[1]} entry=${BASH_REMATCH[2]}
        read -r -a groups <<<"${BASH_REMATCH[3]}"
        become "$SERVICE_UID" "$entry" "${groups[@]}"
    fi
    [[ ! /proc/$1/ns/mnt -ef /proc/self/ns/mnt ]] || return 0
    SANDBOXED=1
    ((EUID == 0)) || enter+=(--user --preserve-credentials)
    if "${enter[@]}" -- "${AS_USER[@]}" env timeout 5 "$BASH" -c :; then
        VIEW=("${enter[@]}" --)
    else
        UNSEEN='its sandbox, which has no bash'
    fi
}

systemd_leave() {
    [[ $COPY != fleet-look-* ]] || in_scope 10 systemctl stop -- "$COPY" 2>/dev/null
    COPY=''
}

systemd_prepare_arm() {
    local -n settings=LAUNCH_$1_UNIT
    local COPY COPY_FILE entry home=$DIR/arms/$1 ARGV ENVIRONMENT COPIES TEXT more='' ALIAS
    # A command that ends the old server by name would end its neighbours too.
    local edits='/^Exec(StartPre|StopPost)=.*\b(pkill|killall|fuser)\b/d'$'\n'"/$LOG_ROTATION/d"
    [[ -n $settings ]] || return 0
    copy_name "fleet-arm-${DIR##*/}-$1"
    ALIAS=("/credentials/${PROPERTY[Id]}" "/credentials/$COPY")
    load_launch "$1" && write_copies || return
    for entry in "${ENVIRONMENT[@]}" "FLEET_RUN=${DIR##*/}"; do
        print_variable "${entry%%=*}" "${entry#*=}"
    done >"$home/environment" && ln -- "$DIR/evidence/$1/console.log" "$home/console.log" || return
    [[ $SCOPE == system || $EUID != 0 ]] || chown -- "$SERVICE_UID" "$home"/{environment,console.log}
    # What follows a stop is meant to undo what came before the start.
    has_setting ExecStartPre || more+=$'ExecStopPost=\n'
    # A production that runs owns its runtime folder, and whatever those commands make and remove.
    [[ -z ${BESIDE:-} ]] || more+=$'ExecCondition=\nExecStartPre=\nExecStopPost=\nRuntimeDirectory=\nRemoveIPC=no\n'
    for ((entry = 0; entry < ${#BINDS[@]}; entry += 2)); do
        more+="BindPaths=\"${BINDS[entry]//%/%%}\":\"${BINDS[entry + 1]//%/%%}\""$'\n'
    done
    [[ -z ${BINDS[*]} ]] || more+=$'BindPaths=-/tmp/nvidia-mps\n'
    [[ -z $SANDBOXED${BINDS[*]} || "${ARGV[*]} ${ENVIRONMENT[*]}" != *"$home/own"* ]] || more+="BindPaths=\"${home//%/%%}/own\""$'\n'
    has_setting SocketBindDeny && more+="SocketBindAllow=$ARM_PORT"$'\n'
    has_setting IPAddressDeny && more+=$'IPAddressAllow=localhost\n'
    # A copy that serves users is ended by the window's restore, once their requests have.
    [[ $GUARD != "$SCOPE" || -n ${OUTLIVES_RUNNER:-} ]] || more+=$'[Unit]\n'"BindsTo=fleet-window-${DIR##*/}.service"
    fill_unit "$settings" || return
    if ((${#ENTER[@]})); then
        # Entering a mount namespace leaves the working folder.
        entry=$(printf %s "$FOLDER" | sed 's/%/%%/g; s/[\\"]/\\&/g; s/[\\&#]/\\&/g')
        entry="s#^(Exec(Condition|StartPre|Start|StopPost)=[-+!:]*)([^-+!:])#\\1${ENTER[*]} env -C \"$entry\" \\3#"
        edits+=$'\n'$entry TEXT=$(printf '%s\n' "$TEXT" | sed -E "$entry")
    fi
    write_copy "$edits" "$TEXT
EnvironmentFile=
EnvironmentFile=${home//%/%%}/environment
StandardOutput=append:${home//%/%%}/console.log
StandardError=inherit
RemainAfterExit=yes
NotifyAccess=all
OOMScoreAdjust=1000
TimeoutStartSec=infinity
LimitLOCKS=$LIMIT_MARK
$more"
}

systemd_run_arm() {
    local -n settings=LAUNCH_$1_UNIT
    local pid said
    [[ -n $settings ]] || run_as_process "$1"
    copy_name "fleet-arm-${DIR##*/}-$1"
    if start_copy "$BOOT_S" && pid=$(unit_property MainPID "$COPY") && ((pid > 0)); then
        tail --pid="$pid" --sleep-interval=0.05 --follow /dev/null
    fi
    said=$(unit_properties ExecMainCode,ExecMainStatus "$COPY")
    [[ $said =~ Code=([123]).*Status=([0-9]+) ]] || return 1
    return $((BASH_REMATCH[2] + (BASH_REMATCH[1] == 1 ? 0 : 128)))
}

# It waits until an arm's runtime folder is gone, which production's start would otherwise race with.
systemd_end_arms() {
    # A copy that served, and whose stop would do nothing more, is left for systemd_clear_arms.
    [[ ${ENDING:-} != served ]] || has_setting 'RuntimeDirectory|ExecStopPost|RemoveIPC|DynamicUser' || return 0
    [[ -z ${LAUNCH_1_UNIT:-} ]] || in_scope 15 systemctl stop -- "fleet-arm-${DIR##*/}-*" 9>&-
}

systemd_clear_arms() {
    local COPY COPY_FILE
    [[ -n ${LAUNCH_1_UNIT:-} ]] || return 0
    copy_name fleet-arm
    in_scope 15 systemctl stop -- "fleet-arm-${DIR##*/}-*" 9>&-
    rm -f -- "${COPY_FILE%/*}/fleet-arm-${DIR##*/}-"* "$DIR"/arms/*/environment
    in_scope 10 systemctl reset-failed -- "fleet-arm-${DIR##*/}-*" 9>&-
}
