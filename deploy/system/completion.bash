# shellcheck shell=bash
# Completion for shoal's programs. Commands and options come from each program's --help.

_shoal_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "${COMP_WORDS[COMP_CWORD]}")
}

# _shoal_options PROGRAM [COMMAND]
_shoal_options() {
    "$@" --help 2>/dev/null | grep -oE -- '(^ +|, )--?[[:alpha:]][[:alpha:]-]*' | tr -d ' ,'
}

# With nothing offered, bash completes file names.
_shoal_program() {
    [[ $2 != -* ]] || _shoal_offer "$(_shoal_options "$1")"
}

# For a program whose first word that is no option is a command.
_shoal_commands() {
    local word command=
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == -* || $command ]] || command=$word
    done
    if [[ $2 == -* ]]; then
        _shoal_offer "--help $(_shoal_options "$1" ${command:+"$command"})"
    elif [[ -z $command ]]; then
        _shoal_offer "$("$1" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')"
    fi
}

complete -o default -F _shoal_commands shoalctl
complete -o default -F _shoal_program {mkfs,fsck,mount,umount}.shoal shoald shoal-bench
