# Output is framed, because a login shell may print a greeting around it.

section() { # NAME COMMAND...: the command's output and exit status, under a name
    printf '\n%s begin %s\n' "$MARK" "$1"
    "${@:2}" 2>&1
    printf '\n%s end %d\n' "$MARK" "$?"
}

finish() {
    printf '\n%s done\n' "$MARK"
}
