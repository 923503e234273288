# Completion of prefopt for fish.

function __prefopt_words
    for line in (string split \n -- '@TABLE@')
        set -l words (string split ' ' -- $line)
        if test "$words[1]" = "$argv[1]"
            printf '%s\n' $words[2..-1]
            return 0
        end
    end
    return 1
end

function __prefopt
    set -l before (commandline -opc)
    set -l word (commandline -ct)
    if test (count $before) -eq 1
        __prefopt_words commands
    else if string match -q -- '*=*' "$word"
        set -l key (string split -m 1 = -- $word)[1]=
        if set -l values (__prefopt_words $key)
            printf '%s\n' $key$values
        else
            __fish_complete_path (string split -m 1 = -- $word)[2] | string replace -r '^' -- $key
        end
    else if string match -q -- '-*' "$word"
        __prefopt_words $before[2]:flags
    else if not __prefopt_words $before[2]:$before[-1]
        if test (count $before) -gt 2; and not string match -q -- '-*' $before[-1]
            __prefopt_words $before[2]:keys
        end
        __fish_complete_path $word
    end
end

complete -c prefopt -f -a '(__prefopt)'
