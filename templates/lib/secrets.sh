# API keys and tokens stay on the host. The controller gets `<secret:TAG>` for each, and the host puts
# the secret back into whatever the controller builds from that. A log gets a plain `<secret>`.

SECRET_WORD='(KEYS?|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)'
SECRET_FLAG='--api[-_]key|--hf[-_]token|-hft|--admin-api-key|--ssl-keyfile-password|--watermark-key'
# SGLang takes any beginning of a flag that is not ambiguous. To another program, --api is no secret.
SHORTENED_KEY_FLAG='--api?-?k?e?y?'
SHORTENED_SECRET_FLAG="$SHORTENED_KEY_FLAG|--adm?i?n?-?a?p?i?-?k?e?y?"
URL_PASSWORD='://[^/:@[:space:]]*:([^/@[:space:]]+)@'
SECRETS=() TAGS=()
# A path as the controller knows it, and as it is in the service's view here.
ALIAS=()

note_secret() { # VALUE: SECRETS has the longest first, since one may hold another
    local i tag
    [[ -n $1 ]] || return 0
    for ((i = 0; i < ${#SECRETS[@]}; i++)); do
        [[ ${SECRETS[i]} == "$1" ]] && return 0
        ((${#SECRETS[i]} < ${#1})) && break
    done
    # The boot's id keeps a tag from being a way to test guesses.
    tag=$(printf %s "$(</proc/sys/kernel/random/boot_id)$1" | sha256sum)
    SECRETS=("${SECRETS[@]:0:i}" "$1" "${SECRETS[@]:i}") TAGS=("${TAGS[@]:0:i}" "${tag:0:8}" "${TAGS[@]:i}")
}

is_secret() { # NAME VALUE: TOKEN_LIMIT=4096 and KEY_FILE=/etc/key are none
    [[ ${1^^} =~ ${SECRET_WORD}_?[0-9]*$ ]] ||
        [[ ${1^^} =~ ${SECRET_WORD}_ && ! ${1^^} =~ _(FILE|PATH|DIR|DIRECTORY)$ && ${#2} -ge 8 && ! $2 =~ ^[0-9.]+$ ]]
}

# vLLM takes several keys after one flag. A variable or a file after them is not one more.
is_a_further_key() { # FLAG WORD: a key in base64 may end in =
    [[ $1 == --api* && ! $2 =~ ^[A-Za-z_][A-Za-z0-9_]*=[^=]|^[A-Z_]+=$ && ! ($2 == /* && -e $2) ]]
}

note_secrets() { # WORD...: from one command's arguments, or from NAME=VALUE words
    local word flag='' further='' SECRET_FLAG=$SECRET_FLAG
    [[ $* != *sglang* ]] || SECRET_FLAG+="|$SHORTENED_SECRET_FLAG"
    for word; do
        [[ -z $further ]] || is_a_further_key "$flag" "$word" || flag=''
        if [[ -n $flag && $word != -* ]]; then
            # A variable's name is no secret, and its value is noted under that name or flag.
            [[ $word == \$* ]] || note_secret "$word"
            further=1
            continue
        fi
        flag='' further=''
        if [[ $word =~ ^($SECRET_FLAG)$ ]]; then
            flag=$word
        elif [[ $word =~ ^($SECRET_FLAG)=([^$].*) ]]; then
            note_secret "${BASH_REMATCH[2]}"
        elif [[ $word =~ ^[A-Za-z0-9_]+=. ]] && is_secret "${word%%=*}" "${word#*=}"; then
            note_secret "${word#*=}"
        elif [[ $word == *' '* || $word == *://* ]]; then
            note_secrets_in "$word"
        fi
    done
    return 0
}

note_secrets_in() { # TEXT [TO_THE_LINES_END]: secrets as a script spells them, with their quoting
    local line rest name value pattern SECRET_FLAG=$SECRET_FLAG
    [[ $1 != *sglang* ]] || SECRET_FLAG+="|$SHORTENED_SECRET_FLAG"
    local word=$'(([^[:space:]"\'\\\\;&|<>()]|\\\\.|"([^"\\\\]|\\\\.)*"|\'[^\']*\')+)'
    local named=$word
    # In systemd's files a variable's value runs to the end of its line, but a flag's is one word of it.
    [[ -z ${2:-} ]] || named=$'(([^\r])*([^[:space:]]))' word=${word/';&|<>()'/}
    [[ ${1^^} =~ $SECRET_WORD|-HFT|--A[PD]|:// ]] || return 0
    [[ ! $1 =~ (apiKeys|models): ]] || note_yaml_secrets "$1"
    while IFS= read -r line; do
        [[ $line =~ $URL_PASSWORD && ${BASH_REMATCH[1]} != \$* ]] && note_secret "${BASH_REMATCH[1]}"
        [[ ${line^^} =~ $SECRET_WORD|-HFT|--A[PD] ]] || continue
        while [[ $line =~ (($SECRET_FLAG)[=\ ]|([A-Za-z_][A-Za-z0-9_]*)\ *(=|:-))\ *(.*) ]]; do
            name=${BASH_REMATCH[3]:-KEY} rest=${BASH_REMATCH[5]} line=${BASH_REMATCH[5]}
            [[ ${BASH_REMATCH[4]} != :- ]] || rest=${rest%%\}*}
            [[ -n ${BASH_REMATCH[3]} ]] && pattern=$named || pattern=$word
            [[ $rest =~ ^$pattern ]] && value=${BASH_REMATCH[1]} && is_secret "$name" "$value" || continue
            # supervisord's environment= has several variables in one word.
            [[ ${RUNTIME:-} == supervisor && $name != KEY && $value =~ ^(\"[^\"]*\"|\'[^\']*\'|[^,]*),([A-Za-z_0-9]+=|$) ]] &&
                value=${BASH_REMATCH[1]}
            [[ $value =~ ^\"?[\$\`%-] ]] && continue
            [[ $value =~ ^[\"\']([^\"\'\\]*)[\"\']$ ]] && value=${BASH_REMATCH[1]}
            note_secret "$value"
        done
    done < <(printf '%s\n' "$1")
    return 0
}

note_yaml_secrets() { # TEXT of llama-swap's configuration: also sets LISTED_KEYS to its apiKeys
    local line listing='' name value i scalar=$'("([^"]*)"|\'([^\']*)\'|([^][,[:space:]]+))'
    local -A values=()
    LISTED_KEYS=()
    while IFS= read -r line; do
        [[ $line != [A-Za-z\"\']* ]] || listing=''
        [[ $line =~ ^[^[:alnum:]#]{0,3}apiKeys[\"\']?:(.*) ]] && listing=1 line=${BASH_REMATCH[1]}
        while [[ -n $listing && $line =~ $scalar(.*) && ${BASH_REMATCH[1]} != \#* ]]; do
            line=${BASH_REMATCH[5]} value=${BASH_REMATCH[2]}${BASH_REMATCH[3]}${BASH_REMATCH[4]}
            [[ $value == - || ${BASH_REMATCH[4]} == \&* ]] || LISTED_KEYS+=("$value")
        done
        [[ -z $listing && $line =~ ^\ +[\"\']?([A-Za-z0-9_-]+)[\"\']?:\ +$scalar ]] || continue
        name=${BASH_REMATCH[1]} value=${BASH_REMATCH[3]}${BASH_REMATCH[4]}${BASH_REMATCH[5]}
        values[\$\{$name\}]=$value
        [[ $value == [\$\|\>\#\&\{-]* ]] || ! is_secret "${name//-/_}" "$value" || note_secret "$value"
    done < <(printf '%s\n' "$1")
    for i in "${!LISTED_KEYS[@]}"; do
        value=${LISTED_KEYS[i]:-$}
        LISTED_KEYS[i]=${values[$value]:-$value}
        [[ ${LISTED_KEYS[i]} == \$* ]] || note_secret "${LISTED_KEYS[i]}"
    done
}

redact() { # TEXT [DOLLAR]: sets TEXT; DOLLAR is how the text spells one
    local i secret dollar=${2:-\$} held=()
    TEXT=$1
    ((${#ALIAS[@]} == 0)) || TEXT=${TEXT//"${ALIAS[1]}"/"${ALIAS[0]}"}
    for i in "${!SECRETS[@]}"; do
        secret=${SECRETS[i]}
        [[ $TEXT == *"$secret"* ]] || secret=${secret//\$/"$dollar"}
        # A key may be a plain word that is also part of the model's path.
        [[ $TEXT == *"$secret"* ]] && ! [[ ${TEXT#*=} == *?/?* && -e ${TEXT#*=} ]] || continue
        # Until the last is out, a mark that no shorter secret can match stands for each.
        printf -v 'held[i]' '\1%*s\1' $((i + 1)) ''
        held[i]=${held[i]// /$'\2'}
        if ((${#secret} >= 6)); then TEXT=${TEXT//"$secret"/"${held[i]}"}; else redact_short "$secret" "${held[i]}"; fi
    done
    for i in "${!held[@]}"; do TEXT=${TEXT//"${held[i]}"/"<secret:${TAGS[i]}>"}; done
}

redact_short() { # SECRET MARK: only where it follows its flag or its name, since it may be any word
    local lead="($SECRET_FLAG|$SHORTENED_SECRET_FLAG|${SECRET_WORD}[A-Z_0-9]*|key|token|secret|password|apiKeys(: *\[[^]]*,)?|"$'\n'" *-|://[^/: ]*)[ =:[]+[\"']?" head=''
    [[ -n ${AFTER_A_SECRET_FLAG:-} && $TEXT == "$1" ]] && TEXT=$2
    while [[ $TEXT =~ $lead"$1" ]]; do
        head+=${TEXT%%"${BASH_REMATCH[0]}"*}${BASH_REMATCH[0]%"$1"}$2 TEXT=${TEXT#*"${BASH_REMATCH[0]}"}
    done
    TEXT=$head$TEXT
}

print_redacted() { # WORD...: each ends in NUL
    local word TEXT AFTER_A_SECRET_FLAG=''
    for word; do
        [[ $word != -* ]] || AFTER_A_SECRET_FLAG=''
        redact "$word" "${DOLLAR:-}"
        printf '%s\0' "$TEXT"
        [[ $word =~ ^($SECRET_FLAG|$SHORTENED_SECRET_FLAG)$ ]] && AFTER_A_SECRET_FLAG=1
    done
    return 0
}

fill() { # TEXT [ESCAPER]: sets TEXT, with its secrets back; fails where one is unknown
    local i secret
    TEXT=$1
    ((${#ALIAS[@]} == 0)) || TEXT=${TEXT//"${ALIAS[0]}"/"${ALIAS[1]}"}
    [[ $TEXT == *'<secret:'* ]] || return 0
    for i in "${!SECRETS[@]}"; do
        secret=${SECRETS[i]}
        [[ -z ${2:-} ]] || "$2"
        TEXT=${TEXT//"<secret:${TAGS[i]}>"/"$secret"}
    done
    [[ ! $TEXT =~ \<secret:[0-9a-f]{8}\> ]]
}

fill_into() { # ARRAY WORD...
    local -n filled=$1
    local word TEXT
    filled=()
    for word in "${@:2}"; do
        fill "$word" || return
        filled+=("$TEXT")
    done
}

fill_unit() { # TEXT: the same for a unit file, in which each secret stands in double quotes
    local line whole=''
    while IFS= read -r line; do
        fill "$line" escape_for_unit || return
        whole+=$TEXT$'\n'
    done < <(printf '%s\n' "${1%$'\n'}")
    TEXT=$whole
}

escape_for_unit() {
    secret=${secret//\\/\\\\}
    secret=${secret//\"/\\\"} secret=${secret//%/%%} secret=${secret//$'\n'/\\n}
    [[ $line != Exec* ]] || secret=${secret//\$/\$\$}
}

# A filter for logs. A very short secret is taken out only where it follows its flag or name.
scrub() {
    local python_text=$'(\'([^\'\\\\]|\\\\.)*(\'|$)|"([^"\\\\]|\\\\.)*("|$))'
    LC_ALL=C sed -E -f <(
        echo '/^@fleet-[0-9a-f]+ (begin|end) /b'
        printf '%s\n' "${SECRETS[@]}" | LC_ALL=C sed -E '/.{6}/!d; s/[][\/.^$*+?(){}|]/\\&/g; s|.*|s/&/<secret>/g|'
        printf 's/((%s)[= ]+)[^ $"][^ ]*/\\1<secret>/g\n' "$SECRET_FLAG"
        printf 's/([A-Z_]%s=)[^ $][^ ]*/\\1<secret>/g\n' "$SECRET_WORD"
        printf 's/(^|[ +])(\\w*%s_?[0-9]*=|\\w*%s_\\w+=)[^ $/]{8,}/\\1\\2<secret>/gI\n' "$SECRET_WORD" "$SECRET_WORD"
        # vLLM and SGLang log their arguments, with keys that a config file may no longer hold.
        printf '%s\n' "s/('api_key': \\[)'[^']*'(, '[^']*')*/\\1'<secret>'/g" \
            "s/((api_key|hf_token|keyfile_password)(': |=))$python_text/\\1'<secret>'/g"
        printf '%s\n' 's,(://[^/:@ ]*:)[^/@ ]+@,\1<secret>@,g; s/(Bearer )[^ "]{6,}/\1<secret>/g; s/<secret:[0-9a-f]{8}>/<secret>/g'
    )
}

read_process() { # PID: sets ARGV and ENVIRONMENT
    ARGV=() ENVIRONMENT=()
    { mapfile -d '' ARGV <"/proc/$1/cmdline" && mapfile -d '' ENVIRONMENT <"/proc/$1/environ"; } 2>/dev/null
    ((${#ARGV[@]}))
}

print_command() { # FOLDER: with ARGV and ENVIRONMENT, as fleet.service.report.read_command reads it
    note_secrets "${ARGV[@]}"
    note_secrets "${ENVIRONMENT[@]}"
    printf '%s\0' "$1" "${#ARGV[@]}"
    print_redacted "${ARGV[@]}" "${ENVIRONMENT[@]}"
}

api_key_among() { # ROOT FOLDER WORD...: sets API_KEY, or fails
    local word previous='' file='' is_sglang='' CONFIG_NAME CONFIG_KEY='' HIDDEN
    # A flag overrides the config file, which overrides a variable.
    read_config "$@" && [[ -n $CONFIG_KEY && ! " ${*:3}" =~ \ (--api_key|$SHORTENED_KEY_FLAG)[\ =] ]] && API_KEY=$CONFIG_KEY && return
    [[ $* == *sglang* ]] && is_sglang=1
    for word in "${@:3}"; do
        [[ -n $is_sglang && $word =~ ^($SHORTENED_KEY_FLAG)(=.*)?$ ]] && word=--api-key${BASH_REMATCH[2]}
        case $previous$word in
        --api[-_]key=* | LLAMA_API_KEY=?* | VLLM_API_KEY=?* | APR_API_KEY=?*) API_KEY=${word#*=} ;;
        --api-key-file\ * | LLAMA_ARG_API_KEY_FILE=?*) file=${word#LLAMA_ARG_API_KEY_FILE=} ;;
        --api[-_]key\ *) API_KEY=$word ;;
        esac
        previous=''
        [[ $word =~ ^--api[-_]key(-file)?$ ]] && previous="$word "
    done
    if [[ -n $file ]]; then
        [[ $file == /* ]] || file=$2/$file
        [[ -r $1$file ]] && file=$1$file
        API_KEY=$(timeout -k 1 5 grep -m 1 '^[^#]' -- "$file" 2>/dev/null)
    fi
    # llama.cpp takes a list.
    [[ -n $is_sglang ]] || API_KEY=${API_KEY%%,*}
    [[ -n $API_KEY ]]
}

key_of_llama_swap() { # PID, with its ARGV and ENVIRONMENT: sets API_KEY, or fails
    local i file='' key LISTED_KEYS=() VALUE
    [[ " ${ARGV[0]##*/} " == ' llama-swap'* || ${ARGV[1]:-} == */llama-swap ]] || return 1
    for i in "${!ARGV[@]}"; do
        [[ ${ARGV[i]} =~ ^--?config(=(.*))?$ ]] && file=${BASH_REMATCH[2]:-${ARGV[i + 1]:-}}
    done
    [[ $file == /* ]] || file=/proc/$1/cwd/$file
    [[ -r /proc/$1/root$file && $file != /proc/* ]] && file=/proc/$1/root$file
    [[ -f $file ]] && note_secrets_in "$(timeout -k 1 5 head -c 256K -- "$file" 2>/dev/null | tr -d '\0')"
    for key in "${LISTED_KEYS[@]}"; do
        [[ $key =~ ^\$\{env\.([A-Za-z0-9_]+)\}$ ]] && variable_value "${BASH_REMATCH[1]}" && key=$VALUE
        note_secret "$key"
        API_KEY=${API_KEY:-$key}
    done
    [[ -n $API_KEY ]]
}

find_api_key() { # PID...: sets API_KEY to the one that a running server was given
    local pid ARGV ENVIRONMENT
    API_KEY=''
    for pid; do
        read_process "$pid" && note_secrets "${ARGV[@]}" && note_secrets "${ENVIRONMENT[@]}" &&
            { key_of_llama_swap "$pid" || api_key_among "/proc/$pid"/{root,cwd} "${ENVIRONMENT[@]}" "${ARGV[@]}"; } && break
    done
    [[ -n $API_KEY ]] && note_secret "$API_KEY"
}
