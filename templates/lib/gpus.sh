# GPUs, through nvidia-smi, amd-smi, rocm-smi or the kernel's KFD topology. Read-only.
# GPU_TIMEOUT, where it is set, gives each tool that many seconds.

gpu_bounded() { # SECONDS COMMAND...: 124 when the time runs out
    # A tool stuck in its driver survives SIGKILL, so it gets a pipe of its own that nobody waits
    # for, and none of the caller's descriptors. timeout kills its own group, and so always ends.
    local text='' status
    IFS= read -r -d '' -t $(($1 + 5)) text < <(
        exec </dev/null 2>/dev/null 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
        LC_ALL=C timeout -s KILL "$1" "${@:2}" 2>&1
        printf '\n%3d\0' "$?"
    ) || return 124
    status=${text: -3}
    [[ $status =~ ^\ *[0-9]+$ ]] || return 1
    printf '%s' "${text:0:${#text}-4}"
    ((status == 137)) && return 124
    return $((status))
}

gpu_kfd_nodes() { # sets GPU_NODES to the folders of the GPU nodes, in HIP's order
    local nodes=${FLEET_SYSFS:-/sys}/class/kfd/kfd/topology/nodes node found=()
    for node in "$nodes"/*; do
        [[ -r $node/properties && $(<"$node/properties") =~ simd_count\ [1-9] ]] &&
            found[${node##*/}]=$node
    done 2>/dev/null
    GPU_NODES=(${found[@]+"${found[@]}"})
}

gpu_find_tool() { # sets GPU_SOURCE and GPU_TOOL; both are empty on a host with no GPU
    # A command run over SSH often lacks these folders in its PATH.
    local PATH=$PATH:/usr/lib/wsl/lib:/opt/rocm/bin sources=(nvidia-smi amd-smi rocm-smi)
    gpu_kfd_nodes
    # A leftover nvidia-smi with no driver must not hide AMD cards.
    if ((${#GPU_NODES[@]})) && [[ ! -e /proc/driver/nvidia && ! -e /dev/dxg ]]; then
        sources=(amd-smi rocm-smi)
    fi
    for GPU_SOURCE in "${sources[@]}"; do
        if hash "$GPU_SOURCE" 2>/dev/null; then
            GPU_TOOL=${BASH_CMDS[$GPU_SOURCE]}
            return
        fi
    done
    GPU_SOURCE=${GPU_NODES[0]:+kfd} GPU_TOOL=''
}

gpu_ask() { # SECONDS ARGUMENT...: a tool that has hung once is not asked again
    [[ -z ${GPU_HUNG-} ]] || return 124
    # Without access to the device, amd-smi can hang beyond the reach of any signal.
    if [[ $GPU_SOURCE == amd-smi && -e /dev/kfd && ! -r /dev/kfd ]]; then
        echo "this user cannot read /dev/kfd: add it to the render and video groups"
        return 13
    fi
    local status=0
    gpu_bounded "${GPU_TIMEOUT:-$1}" "$GPU_TOOL" "${@:2}" || status=$?
    ((status == 124)) && GPU_HUNG=1
    return "$status"
}

gpu_nvidia_cards() {
    local basic=index,uuid,name,pci.bus_id,driver_version,temperature.gpu,compute_mode text status=0
    basic+=,memory.total,memory.used,memory.free
    local more=compute_cap,mig.mode.current,ecc.errors.uncorrected.volatile.total
    text=$(gpu_ask 15 "--query-gpu=$basic,$more" --format=csv) || status=$?
    if ((status == 2)); then # An old driver rejects the whole query for one unknown field.
        gpu_ask 15 "--query-gpu=$basic" --format=csv
        return
    fi
    ((status == 124)) && GPU_HUNG=1
    printf '%s\n' "$text"
    return "$status"
}

gpu_amd_list() {
    gpu_ask 15 list -e --json || gpu_ask 15 list --json
}

gpu_kfd_memory() { # NODE: sets GPU_BYTES to VRAM used and total, then GTT's; - where unknown
    local file value device=''
    GPU_BYTES=()
    [[ $(<"$1/properties") =~ drm_render_minor\ ([0-9]+) ]] &&
        device=${FLEET_SYSFS:-/sys}/class/drm/renderD${BASH_REMATCH[1]}/device
    for file in {vram,gtt}_{used,total}; do
        value=''
        [[ -z $device ]] || read -r value <"$device/mem_info_$file"
        GPU_BYTES+=("${value:--}")
    done
} 2>/dev/null

gpu_kfd_topology() {
    local node file line
    for node in "${GPU_NODES[@]}"; do
        for file in properties mem_banks/0/properties; do
            [[ -r $node/$file ]] || continue
            while read -r line; do
                printf 'nodes/%s/%s:%s\n' "${node##*/}" "$file" "$line"
            done <"$node/$file"
        done
        [[ $GPU_SOURCE == kfd ]] || continue
        gpu_kfd_memory "$node"
        printf "nodes/${node##*/}/drm:%s %s\n" vram_used "${GPU_BYTES[0]}" vram_total "${GPU_BYTES[1]}" \
            gtt_used "${GPU_BYTES[2]}" gtt_total "${GPU_BYTES[3]}"
    done
}

gpu_host_facts() {
    local name value
    echo "source=$GPU_SOURCE"
    for name in {CUDA,HIP,ROCR}_VISIBLE_DEVICES CUDA_DEVICE_ORDER; do
        [[ -v $name ]] && echo "$name=${!name//$'\n'/ }"
    done
    while read -r name value _; do
        [[ $name == MemTotal: || $name == MemAvailable: ]] && echo "${name%:}=$value"
    done </proc/meminfo
    return 0
}

report_gpus() {
    local GPU_SOURCE GPU_TOOL GPU_NODES GPU_BYTES GPU_HUNG=''
    gpu_find_tool
    section gpu-host gpu_host_facts
    ((${#GPU_NODES[@]})) && section gpu-kfd gpu_kfd_topology
    case $GPU_SOURCE in
    nvidia-smi)
        section gpu-cards gpu_nvidia_cards
        section gpu-processes gpu_ask 15 \
            --query-compute-apps=gpu_uuid,pid,process_name,used_gpu_memory --format=csv
        ;;
    amd-smi)
        section gpu-cards gpu_ask 15 static --asic --bus --vram --driver --json
        section gpu-list gpu_amd_list
        section gpu-memory gpu_ask 15 metric --mem-usage --json
        section gpu-health gpu_ask 15 metric --temperature --ecc --json
        section gpu-processes gpu_ask 15 process --json
        ;;
    rocm-smi)
        section gpu-cards gpu_ask 15 --showproductname --showmeminfo vram gtt --showbus \
            --showuniqueid --showtemp --showdriverversion --json
        ;;
    esac
    return 0
}

gpu_ram() { # sets GPU_RAM and GPU_AVAILABLE, in MiB
    [[ $(</proc/meminfo) =~ MemTotal:\ *([0-9]+).*MemAvailable:\ *([0-9]+) ]]
    GPU_RAM=$((BASH_REMATCH[1] / 1024)) GPU_AVAILABLE=$((BASH_REMATCH[2] / 1024))
}

gpu_sample_nvidia() {
    local text index used free status=1 GPU_RAM GPU_AVAILABLE
    text=$(gpu_ask 5 --query-gpu=index,memory.used,memory.free --format=csv,noheader,nounits) || return
    while IFS=, read -r index used free; do
        [[ $index =~ ^[0-9]+$ ]] || continue
        [[ $used =~ ^\ *([0-9]+) ]] && used=${BASH_REMATCH[1]} || used=-
        [[ $free =~ ^\ *([0-9]+) ]] && free=${BASH_REMATCH[1]} || free=-
        if [[ $used == - && $(gpu_ask 5 --query-gpu=name --format=csv,noheader) == *GB10* ]]; then
            gpu_ram
            used=$((GPU_RAM - GPU_AVAILABLE)) free=$GPU_AVAILABLE
        fi
        echo "$index $used $free"
        status=0
    done <<<"$text"
    return "$status"
}

gpu_is_unified() { # CARDS TEXT: by the architecture in a tool's text, or in a KFD node's
    local gfx='gfx(115[0-9]|1103|103[3567]|90c)' kfd='gfx_target_version (1105..|110003|10030[3567]|90012)'
    [[ $2 == *gfx1151* || $2 == *'gfx_target_version 110501'* ]] || [[ $1 == 1 && $2 =~ $gfx|$kfd ]]
}

gpu_sample_line() { # INDEX UNITS_PER_MIB USED TOTAL [GTT_USED GTT_TOTAL]: as fleet.host.gpus.unified
    local used=$3 total=$4 free=- most='' GPU_RAM GPU_AVAILABLE
    if [[ ${6:-} =~ ^[0-9]+$ && $total =~ ^[0-9]+$ ]] && (($6 > total)); then
        used=$5 total=$6
        gpu_ram
        ((total / $2 < 2 * GPU_RAM)) && most=$GPU_AVAILABLE
    fi
    [[ $used =~ ^[0-9]+$ && $total =~ ^[0-9]+$ ]] && free=$(((total - used) / $2))
    [[ $used =~ ^[0-9]+$ ]] && used=$((used / $2)) || used=-
    [[ -n $most && $free != - ]] && ((most < free)) && free=$most
    echo "$1 $used $free"
}

gpu_json_cards() { # CARD_PREFIX ARGUMENT...: adds each card's JSON, without its spaces, to GPU_CARDS
    local text card
    text=$(gpu_ask 5 "${@:2}") || return
    text=$(tr -d ' \n\r\t"()' <<<"$text")
    while read -r card; do
        [[ $card =~ ^[0-9]{1,4} ]] && GPU_CARDS[10#${BASH_REMATCH[0]}]+=$card
    done <<<"${text//"$1"/$'\n'}"
    ((${#GPU_CARDS[@]}))
}

gpu_sample_cards() { # UNITS_PER_MIB, and the keys of VRAM used and total, then GTT's
    local index key sizes
    for index in "${!GPU_CARDS[@]}"; do
        sizes=()
        for key in "${@:2}"; do
            [[ ${GPU_CARDS[index]} =~ $key:([{]value:)?([0-9]+) ]] && sizes+=("${BASH_REMATCH[2]}") || sizes+=(-)
        done
        gpu_is_unified "${#GPU_CARDS[@]}" "${GPU_CARDS[index]}" || sizes=("${sizes[@]:0:2}")
        gpu_sample_line "$index" "$1" "${sizes[@]}"
    done
}

gpu_sample_amd() {
    local node GPU_CARDS=()
    gpu_json_cards gpu: metric --mem-usage --json || return
    # Each call of amd-smi is slow, so the architecture is asked for only where it matters.
    for node in "${GPU_NODES[@]}"; do
        gpu_is_unified "${#GPU_NODES[@]}" "$(<"$node/properties")" || continue
        gpu_json_cards gpu: static --asic --json || return
    done
    gpu_sample_cards 1 {used,total}_vram {used,total}_gtt
}

gpu_sample_rocm() {
    local GPU_CARDS=()
    gpu_json_cards card --showproductname --showmeminfo vram gtt --json || return
    gpu_sample_cards 1048576 {VRAM,GTT}Total{Used,}MemoryB
}

gpu_sample_kfd() {
    local index GPU_BYTES
    for index in "${!GPU_NODES[@]}"; do
        gpu_kfd_memory "${GPU_NODES[index]}"
        gpu_is_unified "${#GPU_NODES[@]}" "$(<"${GPU_NODES[index]}/properties")" || GPU_BYTES=("${GPU_BYTES[@]:0:2}")
        gpu_sample_line "$index" 1048576 "${GPU_BYTES[@]}"
    done
}

sample_gpus() { # lines of INDEX USED_MIB FREE_MIB, with - for unknown; 124 if the tool hung
    local GPU_SOURCE GPU_TOOL GPU_NODES GPU_HUNG=''
    gpu_find_tool
    case $GPU_SOURCE in
    nvidia-smi) gpu_sample_nvidia ;;
    amd-smi) gpu_sample_amd ;;
    rocm-smi) gpu_sample_rocm ;;
    kfd) gpu_sample_kfd ;;
    esac
}
