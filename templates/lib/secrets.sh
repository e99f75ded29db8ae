# API keys and tokens stay on the host, and off every command line.

SECRET_NAME='(KEY|KEYS|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$'
SECRET_FLAG='--api[-_]key|--hf[-_]token|-hft'
SECRETS=()

note_secrets() { # WORD...: from arguments and NAME=VALUE words; adds to SECRETS
    local word listing='' inline="(^|[[:space:]])($SECRET_FLAG)[=[:space:]]+[\"']?([^[:space:]\"']+)"
    for word; do
        if [[ -n $listing && $word != -* ]]; then
            # A variable's name is no secret, and its value is noted under that name or flag.
            [[ $word == \$* ]] || SECRETS+=("$word")
            continue
        fi
        listing=''
        if [[ $word =~ ^($SECRET_FLAG)$ ]]; then
            listing=1
        elif [[ $word =~ $inline ]]; then
            SECRETS+=("${BASH_REMATCH[3]}")
        elif [[ $word =~ ^[A-Za-z0-9_]+=. && ${word%%=*} =~ $SECRET_NAME ]]; then
            SECRETS+=("${word#*=}")
        fi
    done
}

print_redacted() { # WORD...: each ends in NUL
    local word secret
    for word; do
        for secret in "${SECRETS[@]}"; do
            # A key may be a plain word that is also part of the model's path.
            [[ $word == *"$secret"* ]] && ! [[ ${word#*=} == *?/?* && -e ${word#*=} ]] || continue
            if ((${#secret} >= 6)); then
                word=${word//"$secret"/<secret>}
            elif [[ $word == "$secret" ]]; then
                word='<secret>'
            elif [[ $word == *[=\ ]"$secret" && ${word^^} =~ KEY|TOKEN|SECRET|PASSW|CREDENT ]]; then
                word=${word%"$secret"}'<secret>'
            fi
        done
        printf '%s\0' "$word"
    done
}

# A filter for logs. A very short secret is taken out only where it follows its flag or name.
scrub() {
    LC_ALL=C sed -E -f <(
        echo '/^@fleet-[0-9a-f]+ (begin|end) /b'
        printf '%s\n' "${SECRETS[@]}" | LC_ALL=C sed -E '/.{6}/!d; s/[][\/.^$*+?(){}|]/\\&/g; s|.*|s/&/<secret>/g|'
        printf 's/((%s)[= ]+)[^ $"][^ ]*/\\1<secret>/g\n' "$SECRET_FLAG"
        printf 's/([A-Z_]%s=)[^ $][^ ]*/\\1<secret>/g\n' "${SECRET_NAME%$}"
    )
}

read_process() { # PID: sets ARGV and ENVIRONMENT
    ARGV=() ENVIRONMENT=()
    { mapfile -d '' ARGV <"/proc/$1/cmdline" && mapfile -d '' ENVIRONMENT <"/proc/$1/environ"; } 2>/dev/null
    ((${#ARGV[@]}))
}

print_command() { # FOLDER: with ARGV and ENVIRONMENT, as fleet.host.launch.read_command reads it
    note_secrets "${ARGV[@]}"
    note_secrets "${ENVIRONMENT[@]}"
    printf '%s\0' "$1" "${#ARGV[@]}"
    print_redacted "${ARGV[@]}" "${ENVIRONMENT[@]}"
}

api_key_among() { # FOLDER WORD...: sets API_KEY, or fails
    local word previous='' file=''
    for word in "${@:2}"; do
        case $previous$word in
        --api[-_]key=* | LLAMA_API_KEY=?* | VLLM_API_KEY=?* | APR_API_KEY=?*) API_KEY=${word#*=} ;;
        --api-key-file\ * | LLAMA_ARG_API_KEY_FILE=?*) file=${word#LLAMA_ARG_API_KEY_FILE=} ;;
        --api[-_]key\ *) API_KEY=$word ;;
        esac
        previous=''
        [[ $word =~ ^--api[-_]key(-file)?$ ]] && previous="$word "
    done
    if [[ -n $file ]]; then
        [[ $file == /* ]] || file=$1/$file
        API_KEY=$(timeout -k 1 5 grep -m 1 '^[^#]' -- "$file" 2>/dev/null)
    fi
    # llama.cpp takes a list.
    API_KEY=${API_KEY%%,*}
    [[ -n $API_KEY ]]
}

find_api_key() { # PID...: sets API_KEY to the one that a running server was given
    local pid ARGV ENVIRONMENT
    API_KEY=''
    for pid; do
        read_process "$pid" && api_key_among "/proc/$pid/cwd" "${ENVIRONMENT[@]}" "${ARGV[@]}" && break
    done
    [[ -n $API_KEY ]] && SECRETS+=("$API_KEY")
}
