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

gpu_kfd_memory() { # NODE: sets GPU_USED and GPU_TOTAL in bytes; empty where unknown
    GPU_USED='' GPU_TOTAL=''
    [[ $(<"$1/properties") =~ drm_render_minor\ ([0-9]+) ]] || return 0
    local device=${FLEET_SYSFS:-/sys}/class/drm/renderD${BASH_REMATCH[1]}/device
    read -r GPU_USED <"$device/mem_info_vram_used"
    read -r GPU_TOTAL <"$device/mem_info_vram_total"
    return 0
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
        printf 'nodes/%s/drm:vram_%s %s\n' "${node##*/}" used "$GPU_USED" "${node##*/}" total "$GPU_TOTAL"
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
    local GPU_SOURCE GPU_TOOL GPU_NODES GPU_USED GPU_TOTAL GPU_HUNG=''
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
        section gpu-cards gpu_ask 15 --showproductname --showmeminfo vram --showbus \
            --showuniqueid --showtemp --showdriverversion --json
        ;;
    esac
    return 0
}

gpu_sample_nvidia() {
    local text index used free status=1
    text=$(gpu_ask 5 --query-gpu=index,memory.used,memory.free --format=csv,noheader,nounits) || return
    while IFS=, read -r index used free; do
        [[ $index =~ ^[0-9]+$ ]] || continue
        [[ $used =~ ^\ *([0-9]+) ]] && used=${BASH_REMATCH[1]} || used=-
        [[ $free =~ ^\ *([0-9]+) ]] && free=${BASH_REMATCH[1]} || free=-
        echo "$index $used $free"
        status=0
    done <<<"$text"
    return "$status"
}

gpu_sample_line() { # INDEX USED TOTAL UNITS_PER_MIB
    local used=- free=-
    [[ $2 =~ ^[0-9]+$ ]] && used=$(($2 / $4))
    [[ $2 =~ ^[0-9]+$ && $3 =~ ^[0-9]+$ ]] && free=$((($3 - $2) / $4))
    echo "$1 $used $free"
}

gpu_sample_json() { # CARD_PREFIX USED_KEY TOTAL_KEY UNITS_PER_MIB ARGUMENT...
    local text card index used total status=1 number=':([{]value:)?([0-9]+)'
    text=$(gpu_ask 5 "${@:5}") || return
    text=$(tr -d ' \n\r\t"()' <<<"$text")
    while read -r card; do
        [[ $card =~ ^[0-9]+ ]] || continue
        index=${BASH_REMATCH[0]}
        [[ $card =~ $2$number ]] && used=${BASH_REMATCH[2]} || used=''
        [[ $card =~ $3$number ]] && total=${BASH_REMATCH[2]} || total=''
        gpu_sample_line "$index" "$used" "$total" "$4"
        status=0
    done <<<"${text//"$1"/$'\n'}"
    return "$status"
}

gpu_sample_kfd() {
    local index GPU_USED GPU_TOTAL
    for index in "${!GPU_NODES[@]}"; do
        gpu_kfd_memory "${GPU_NODES[index]}"
        gpu_sample_line "$index" "$GPU_USED" "$GPU_TOTAL" 1048576
    done
}

sample_gpus() { # lines of INDEX USED_MIB FREE_MIB, with - for unknown; 124 if the tool hung
    local GPU_SOURCE GPU_TOOL GPU_NODES GPU_HUNG=''
    gpu_find_tool
    case $GPU_SOURCE in
    nvidia-smi) gpu_sample_nvidia ;;
    amd-smi) gpu_sample_json gpu: used_vram total_vram 1 metric --mem-usage --json ;;
    rocm-smi)
        gpu_sample_json card VRAMTotalUsedMemoryB VRAMTotalMemoryB 1048576 --showmeminfo vram --json
        ;;
    kfd) gpu_sample_kfd ;;
    esac
}
