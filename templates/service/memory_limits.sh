# The limits on a service's main memory, as KEY=VALUE lines for fleet.service.memory_limits.

print_memory_limits() { # PID...
    print_cgroup_limits "$@"
    print_slice_limits
} 2>/dev/null

print_cgroup_limits() { # PID...: "limit PID FILE CGROUP=BYTES" for its cgroup and those above
    local pid controllers group file bytes
    for pid; do
        while IFS=: read -r _ controllers group; do
            [[ -z $controllers || $controllers == memory ]] || continue
            group=${group%/}
            while :; do
                for file in /sys/fs/cgroup{"$group"/memory.{max,high},/memory"$group"/memory.limit_in_bytes}; do
                    # No limit is `max`, or in the first hierarchy a number of 19 digits.
                    read -r bytes <"$file" && [[ $bytes =~ ^[0-9]{1,18}$ ]] && echo "limit $pid ${file##*/} ${group:-/}=$bytes"
                done
                [[ -n $group ]] || break
                group=${group%/*}
            done
        done <"/proc/$pid/cgroup"
    done
}

# "limit SLICE SETTING=BYTES" for a unit's slice and those above. A running unit's cgroups show
# them too, so the usual slices cost no question then.
print_slice_limits() {
    local line slice=${PROPERTY[Slice]:-}
    [[ ${PROPERTY[ActiveState]:-} == active && $slice == @(system|app).slice ]] && return
    while [[ $slice == [!-]*.slice ]]; do
        while IFS= read -r line; do echo "limit $slice $line"; done < <(unit_properties MemoryMax,MemoryHigh "$slice")
        [[ $slice == *-* ]] || break
        slice=${slice%-*}.slice
    done
    return 0
}
