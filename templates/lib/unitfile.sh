# What a unit would run, worked out as systemd does. It is done here because the words may hold
# secrets. Needs service.sh.

split_words() { # TEXT: sets WORDS, by systemd's quotes and backslashes
    local text=$1 word='' quote='' begun='' char i
    WORDS=()
    for ((i = 0; i < ${#text}; i++)); do
        char=${text:i:1}
        if [[ $char == \\ ]]; then
            char=${text:++i:1}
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
    local line command='' word
    while IFS= read -r line; do
        [[ $line =~ ^[[:space:]]*ExecStart[[:space:]]*=[[:space:]]*[-+\!:]*(.*) ]] && command=${BASH_REMATCH[1]}
    done < <(in_scope 10 systemctl cat -- "$UNIT" 2>/dev/null |
        LC_ALL=C sed -E 's/\r$//; /^\s*[#;]/d' | LC_ALL=C sed -E ':a; /\\$/{N; s/\\\n/ /; ta}')
    split_words "$command"
    EXEC_START=()
    for word in "${WORDS[@]}"; do
        expand_specifiers "$word"
        EXEC_START+=("$VALUE")
    done
}

expand_specifiers() { # WORD: sets VALUE
    local rest=$1 name=${UNIT%.service} home=/root user=root runtime=/run
    [[ $SCOPE == user ]] && home=$SERVICE_HOME user=$SERVICE_USER runtime=/run/user/$SERVICE_UID
    VALUE=''
    while [[ $rest == *%?* ]]; do
        VALUE+=${rest%%\%*} rest=${rest#*%}
        case ${rest:0:1} in
        %) VALUE+=% ;;
        h) VALUE+=$home ;;
        u) VALUE+=$user ;;
        t) VALUE+=$runtime ;;
        H) VALUE+=$HOSTNAME ;;
        n) VALUE+=$name.service ;;
        N) VALUE+=$name ;;
        p) VALUE+=${name%%@*} ;;
        i) VALUE+=${name#*@} ;;
        I) VALUE+=$(systemd-escape --unescape -- "${name#*@}") ;;
        *) VALUE+=%${rest:0:1} ;;
        esac
        rest=${rest:1}
    done
    VALUE+=$rest
}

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
