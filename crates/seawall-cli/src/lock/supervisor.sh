# Leads the command's process group, and kills that group when `seawall` no longer guards it.
#
# It reads lines from `seawall`:
#   pid PID          the command's pid, since some commands, such as `timeout`, start a group of their own
#   kill-in SECONDS  when to kill the group, unless another such line comes first
#
# If `seawall` is stopped, the time runs out. If it ends, in whatever way, the system closes this input.
# A parent-death signal would reach only the command itself, and not what that has started.

PATH=$PATH:/usr/bin:/bin
commands=
timer=

kill_group() {
    # If `seawall` did not get as far as sending the pid, a variable identifies the command (on Linux).
    : "${commands:=$(grep -lszx "SEAWALL_SUPERVISOR=$$" /proc/[0-9]*/environ | cut -d / -f 3)}"
    for command in $commands; do kill -s KILL -- "-$command"; done
    kill -s KILL 0
}

# Runs in a subshell, which ALRM cancels.
kill_group_in() {
    sleep "$1" &
    trap 'kill -s KILL $!; wait; exit' ALRM
    wait $! && kill_group
}

# These signals are sent to the whole group, but are meant for the command.
trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU
echo ready

while read -r word value; do
    if [ "$word" = pid ]; then
        commands=$value
    else
        old_timer=$timer
        kill_group_in "$value" &
        timer=$!
        [ "$old_timer" ] && kill -s ALRM "$old_timer" && wait "$old_timer"
    fi
done
kill_group
