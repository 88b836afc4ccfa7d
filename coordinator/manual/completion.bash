# shellcheck shell=bash
# Completion for rankwatch. The build appends _rankwatch_table, which prints the commands, a
# command's flags or operands, or what a flag takes: a word such as FILE, and then any choices.

# _rankwatch_offer WORD COMPGEN-OPTION...
_rankwatch_offer() {
    [[ $2 == -W ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

# _rankwatch_job WORD START: the words from START on are a command line of their own.
_rankwatch_job() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$2"
    elif ((COMP_CWORD == $2)); then
        _rankwatch_offer "$1" -c
    else
        _rankwatch_offer "$1" -f
    fi
}

_rankwatch() {
    local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} operands takes="" flags=yes at
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _rankwatch_offer "$word" -W "$(_rankwatch_table commands) --help --version"
        return
    fi
    operands=$(_rankwatch_table "$command:operands")

    # Bash makes words of their own of = and :, as in --coordinator=HOST:PORT.
    for ((at = 2; at < COMP_CWORD; at++)); do
        case ${COMP_WORDS[at]} in
        =) [[ $takes ]] || takes=MORE ;;
        :) takes=MORE ;;
        *)
            if [[ $takes ]]; then
                takes=""
            elif [[ $flags && ${COMP_WORDS[at]} == -- ]]; then
                flags=""
            elif [[ $flags && ${COMP_WORDS[at]} == -* ]]; then
                takes=$(_rankwatch_table "$command:${COMP_WORDS[at]}")
            elif [[ $operands == *"-- "* ]]; then
                break
            fi
            ;;
        esac
    done

    if ((at < COMP_CWORD)); then
        _rankwatch_job "$word" "$at"
    elif [[ $takes ]]; then
        word=${word#=}
        case $takes in
        DIR) _rankwatch_offer "$word" -d ;;
        FILE) _rankwatch_offer "$word" -f ;;
        COMMAND) _rankwatch_offer "$word" -c ;;
        *" "*) _rankwatch_offer "$word" -W "${takes#* }" ;;
        esac
    elif [[ $flags && ($word == -* || -z $operands) ]]; then
        _rankwatch_offer "$word" -W "$(_rankwatch_table "$command:flags")"
    elif [[ $operands == *"-- "* ]]; then
        _rankwatch_job "$word" "$at"
    elif [[ $operands == DIR* ]]; then
        _rankwatch_offer "$word" -d
    else
        _rankwatch_offer "$word" -f
    fi
}

complete -F _rankwatch rankwatch
