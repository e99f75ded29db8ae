# The --config file of vLLM and SGLang. It may hold the API key, which must be found here and must not leave.

YAML_SECRET_NAME='([a-z0-9_-]*[-_])?(api[-_]?keys?|token|secret|password|access[-_]key|watermark[-_]key)'

config_among() { # WORD...: sets CONFIG_NAME to the file that the command names, or fails
    local word previous=''
    [[ $* =~ vllm|sglang ]] || return
    for word; do
        [[ $previous == --config && $word == *.y?(a)ml ]] && CONFIG_NAME=$word && return
        previous=$word
    done
    return 1
}

is_engine_config() { # FILE TEXT: a service's other YAML is Compose's or llama-swap's
    [[ $1 == *.y?(a)ml && ! $'\n'$2 =~ $'\n'(services|include|models): ]]
}

read_config() { # ROOT FOLDER WORD...: sets CONFIG_NAME, and what `hide_yaml_secrets` sets
    local file OUTSIDE text
    config_among "${@:3}" || return
    file=$CONFIG_NAME
    [[ $file == /* ]] || file=${2%/}/$file
    # A file that is mounted by itself stays the old one in a running container after an edit.
    if outside "$file" && [[ -r $OUTSIDE ]]; then file=$OUTSIDE; elif [[ -r $1$file ]]; then file=$1$file; fi
    [[ -f $file && -r $file ]] && ! IFS= read -r -d '' text < <(timeout -k 1 5 head -c 262145 -- "$file") &&
        ((${#text} <= 262144)) && hide_yaml_secrets "$text"
} 2>/dev/null

# Secrets are found by their place, so that a short one or one in a broken file is hidden too.
hide_yaml_secrets() { # TEXT: notes them, and sets HIDDEN to the text without them and CONFIG_KEY to the API key
    local line depth=-1 name='' flow='' ending=$'\n'
    [[ $1 != *$'\r'* || $1 == *$'\n'* ]] || ending=$'\r'
    local named="^((|.*[{,#[:space:]]|"$'\xef\xbb\xbf'")[\"']?($YAML_SECRET_NAME)[\"']?[[:space:]]*:)([[:space:]\"'[].*|)$"
    HIDDEN='' CONFIG_KEY=''
    while IFS= read -r -d "$ending" line; do
        if [[ $line =~ $named ]]; then
            hide_named "$line"
        elif ((depth >= 0)) && [[ $line =~ ^(\ *)(-\ +)?(.*) ]] && ((${#BASH_REMATCH[1]} + ${#BASH_REMATCH[2]} > depth)); then
            HIDDEN+=${BASH_REMATCH[1]}${BASH_REMATCH[2]} line=${BASH_REMATCH[3]}
            if [[ $line =~ ^[\"\']?[[:alnum:]_-]+[\"\']?:([[:space:]]|$) ]]; then
                HIDDEN+=$line depth=-1
            else
                hide_scalars "$line"
            fi
        else
            [[ $line =~ ^[[:space:]]*(#|$) ]] || depth=-1
            HIDDEN+=$line
        fi
        HIDDEN+=$ending
    done < <(printf %s "$1$ending")
    HIDDEN=${HIDDEN%"$ending"}
}

hide_named() { # LINE with a secret's name: adds it to HIDDEN, and sets name, depth and flow
    [[ $1 =~ $named ]] || { HIDDEN+=$1 && return; }
    local head=${BASH_REMATCH[1]} before=${BASH_REMATCH[2]} own=${BASH_REMATCH[3]} rest=${BASH_REMATCH[6]}
    # The pattern finds the last name of a line that has several.
    hide_named "$before"
    HIDDEN+=${head#"$before"} name=$own depth=${#before} flow=''
    [[ $before != *'#'* ]] || name=''
    [[ $before != *[\{,]* && $head != *[\"\']* ]] || flow=one
    hide_scalars "$rest"
}

hide_scalars() { # TEXT: adds it to HIDDEN, with a placeholder for each value that it begins with
    local rest=$1 value quote i
    local double='^"((\\.|[^"\\])*)"' single="^'((''|[^'])*)'" lead='^[[:space:]]*([>|][-+]?[[:space:]]*$)?'
    while :; do
        [[ $rest =~ $lead ]] && HIDDEN+=${BASH_REMATCH[0]} rest=${rest:${#BASH_REMATCH[0]}}
        if [[ $rest == '['* || ($flow == list && $rest == ,*) ]]; then
            HIDDEN+=${rest:0:1} rest=${rest:1} flow=list
            continue
        fi
        quote=${rest:0:1}
        if [[ $rest =~ $double || $rest =~ $single ]]; then
            value=${BASH_REMATCH[1]}
        else
            quote='' value=${rest%%[[:space:]]#*}
            [[ -z $flow ]] || value=${value%%[],\}]*}
            value=${value%"${value##*[![:space:]]}"}
            [[ $value != @(|true|false|null|~|[#\{]*|\$\{*) ]] || break
        fi
        [[ -n $value ]] || break
        note_secret "$value"
        for i in "${!SECRETS[@]}"; do [[ ${SECRETS[i]} != "$value" ]] || HIDDEN+="$quote<secret:${TAGS[i]}>$quote"; done
        rest=${rest:${#value}+2*${#quote}}
        if [[ $name == api[-_]key && -z $CONFIG_KEY ]]; then
            CONFIG_KEY=$value
            [[ $quote != "'" ]] || CONFIG_KEY=${value//"''"/"'"}
        fi
        [[ $flow == list ]] || break
    done
    HIDDEN+=$rest
}

print_running_config() { # PID...: the text of the server's file, ending in NUL
    local pid ARGV ENVIRONMENT CONFIG_NAME CONFIG_KEY HIDDEN folder
    for pid; do
        read_process "$pid" && config_among "${ARGV[@]}" || continue
        folder=$(readlink "/proc/$pid/cwd") || folder=$FOLDER
        read_config "/proc/$pid/root" "$folder" "${ARGV[@]}" && print_redacted "$HIDDEN" && return
    done
    return 1
}
