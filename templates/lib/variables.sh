# Variables, as NAME=VALUE words in ENVIRONMENT. They are read here because they hold the secrets.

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

print_variable() { # NAME VALUE: a line of an EnvironmentFile=
    local value=${2//\\/\\\\}
    value=${value//\"/\\\"} value=${value//\$/\\\$} value=${value//\`/\\\`}
    printf '%s="%s"\n' "$1" "$value"
}
