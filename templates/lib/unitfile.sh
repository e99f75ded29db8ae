# What a unit would run, worked out as systemd does. It is done here because the words may hold
# secrets. Needs service.sh.

split_words() { # TEXT: sets WORDS, by systemd's quotes and backslashes
    local text=$1 word='' quote='' begun='' char i
    WORDS=()
    for ((i = 0; i < ${#text}; i++)); do
        char=${text:i:1}
        if [[ $char == \\ ]]; then
            ((++i))
            char=${text:i:1}
            case $char in
            n | t | r) printf -v char %b "\\$char" ;;
            s) char=' ' ;;
            x) printf -v char %b "\\${text:i:3}" && ((i += 2)) ;;
            [0-3]) printf -v char %b "\\0${text:i:3}" && ((i += 2)) ;;
            esac
        elif [[ -n $quote ]]; then
            [[ $char == "$quote" ]] && quote='' char=''
        elif [[ $char == [\"\'] ]]; then
            quote=$char char=''
        elif [[ $char == [[:space:]] ]]; then
            [[ -n $begun ]] && WORDS+=("$word")
            word='' begun=''
            continue
        fi
        word+=$char begun=1
    done
    [[ -z $begun ]] || WORDS+=("$word")
}

# An EnvironmentFile= is not shell: nothing expands, and a bare value runs to the end of its line.
read_environment_file() { # PATH: adds to ENVIRONMENT
    local text='' name value assignment='^[[:blank:]]*([A-Za-z_][A-Za-z0-9_]*)[[:blank:]]*=[[:blank:]]*'
    local double='^"(([^"\]|\\.)*)"[[:blank:]]*' single="^'([^']*)'[[:blank:]]*"
    local bare=$'^(([^\\\n]|\\\\.)*)'
    IFS= read -r -d '' text <"$1"
    text=${text//$'\r'/$'\n'}$'\n'
    while [[ -n $text ]]; do
        if [[ $text =~ $assignment ]]; then
            name=${BASH_REMATCH[1]} value='' text=${text:${#BASH_REMATCH[0]}}
            while :; do
                if [[ $text =~ $single ]]; then
                    value+=${BASH_REMATCH[1]} text=${text:${#BASH_REMATCH[0]}}
                elif [[ $text =~ $double ]]; then
                    text=${text:${#BASH_REMATCH[0]}}
                    append_unescaped "${BASH_REMATCH[1]}" '["\\`$]'
                else
                    [[ $text =~ $bare ]]
                    text=${text:${#BASH_REMATCH[0]}}
                    append_unescaped "${BASH_REMATCH[1]%"${BASH_REMATCH[1]##*[![:blank:]]}"}" '?'
                    break
                fi
            done
            ENVIRONMENT+=("$name=$value")
        fi
        [[ $text == *$'\n'* ]] || break
        text=${text#*$'\n'}
    done
}

append_unescaped() { # TEXT PATTERN: adds to value; a backslash escapes what PATTERN matches
    local rest=$1
    while [[ $rest == *\\?* ]]; do
        value+=${rest%%\\*} rest=${rest#*\\}
        # shellcheck disable=SC2254 # It is a pattern.
        case ${rest:0:1} in
        $'\n') ;;
        $2) value+=${rest:0:1} ;;
        *) value+=\\${rest:0:1} ;;
        esac
        rest=${rest:1}
    done
    value+=$rest
}

variable_value() { # NAME: sets VALUE from ENVIRONMENT, where the last entry wins
    local entry
    VALUE=''
    for entry in "${ENVIRONMENT[@]}"; do
        [[ $entry == "$1="* ]] && VALUE=${entry#*=}
    done
    return 0
}

read_exec_start() { # sets EXEC_START to its words, with variables still unexpanded
    local WORDS
    EXEC_START=()
    if bus_property ExecStart; then
        # The type, the number of commands, the program, the number of words, and those.
        ((WORDS[1] == 0)) || EXEC_START=("${WORDS[2]}" "${WORDS[@]:5:WORDS[3]-1}")
        [[ ${WORDS[2]:-} != */"${WORDS[4]:-}" ]] || EXEC_START[0]=${WORDS[4]}
    elif words_from_a_copy; then
        [[ ${WORDS[0]} =~ ^[-+\!:]*(.*) ]] && EXEC_START=("${BASH_REMATCH[1]}" "${WORDS[@]:1}")
    fi
}

bus_property() { # NAME: sets WORDS to the strings and numbers that make it up
    local name=${PROPERTY[Id]:-$UNIT} path=/org/freedesktop/systemd1/unit/ text word i
    local string='^ *"(([^"\]|\\.)*)"' bare='^ *([^ "]+)'
    for ((i = 0; i < ${#name}; i++)); do printf -v path '%s_%02x' "$path" "'${name:i:1}"; done
    text=$(in_scope 10 busctl get-property org.freedesktop.systemd1 "$path" org.freedesktop.systemd1.Service "$1") || return
    WORDS=()
    while [[ $text =~ $string || $text =~ $bare ]]; do
        text=${text:${#BASH_REMATCH[0]}}
        # shellcheck disable=SC2059 # busctl escapes as C does, and so does a format.
        printf -v word "x${BASH_REMATCH[1]//%/%%}"
        WORDS+=("${word:1}")
    done
} 2>/dev/null

# A user's manager may have no bus. It then hands the words to a shell, in a unit of their own.
words_from_a_copy() { # sets WORDS
    local name=${PROPERTY[Id]:-} folder copy pid
    [[ $name == ?*.service ]] || return
    copy=fleet-look-$BASHPID$RANDOM.service
    [[ $name != *@* ]] || copy=${copy%.service}@${name#*@}
    folder=${XDG_RUNTIME_DIR:-/run/user/$SERVICE_UID}/systemd/user
    [[ $SCOPE == user ]] || folder=/run/systemd/system
    mkdir -p -- "$folder" || return
    {
        printf '[Service]\nType=exec\n'
        in_scope 10 systemctl cat -- "$UNIT" | sed -E 's/\r$//; /^\s*[#;]/d' | sed -E ':a; /\\$/{N; s/\\\n/ /; ta}' |
            sed -nE "s/%%/\x01/g; s/%n/$name/g; s/%N/${name%.service}/g; s/%p/${name%%[@.]*}/g; s/\x01/%%/g
                /^\s*ExecStart\s*=/{s/=\s*(\S)/=:bash -c 'sleep 60; :' \1/; p}"
    } >"$folder/$copy"
    in_scope 10 systemctl start -- "$copy" && pid=$(unit_property MainPID "$copy") &&
        mapfile -d '' -s 3 WORDS <"/proc/$pid/cmdline"
    local status=$?
    rm -f -- "$folder/$copy"
    in_scope 10 systemctl stop -- "$copy"
    return "$status"
} 2>/dev/null

expand_exec_start() { # sets ARGV from EXEC_START and ENVIRONMENT
    local rest word
    ARGV=()
    for rest in "${EXEC_START[@]}"; do
        if [[ $rest =~ ^\$([A-Za-z_][A-Za-z0-9_]*)$ ]]; then
            variable_value "${BASH_REMATCH[1]}"
            split_words "$VALUE"
            ARGV+=("${WORDS[@]}")
            continue
        fi
        word=''
        while [[ $rest =~ \$(\$|\{([A-Za-z0-9_]+)\}) ]]; do
            word+=${rest%%"${BASH_REMATCH[0]}"*} rest=${rest#*"${BASH_REMATCH[0]}"}
            VALUE='$'
            [[ -z ${BASH_REMATCH[2]} ]] || variable_value "${BASH_REMATCH[2]}"
            word+=$VALUE
        done
        ARGV+=("$word$rest")
    done
}
