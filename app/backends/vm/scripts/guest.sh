# shellcheck shell=sh
# The supervisor sends these functions to a shell in the guest, and then the calls of them.
# What the shell prints goes back to the host. A line from `say` is a report, and any other line is
# the runner's output.

say() { printf '\n::stablehand %s\n' "$*"; }

# Tart's agent can answer before the guest has an address.
hello() {
    exec 2>&1
    system=$(uname)
    tries=0
    while [ $((tries += 1)) -le 60 ]; do
        if [ "$system" = Darwin ]; then
            gateway=$(route -n get default 2>/dev/null | awk '$1 == "gateway:" { print $2 }')
        else
            gateway=$(ip -4 route show default)
            gateway=${gateway#* via } gateway=${gateway%% *}
        fi
        [ -z "$gateway" ] || break
        sleep 0.5
    done
    say hello "$gateway"
}

# Under cloud-init this shell is root, and the runner refuses to run as root. Tart's agent is the
# user who is logged in, with the keychain and the desktop that a Mac's jobs need.
choose_user() {
    user='' base=$HOME/stablehand
    if [ "$(id -u)" = 0 ]; then
        user=runner base=/home/runner/stablehand
        # With the group in place, a job that installs Docker can use it at once.
        grep -q '^docker:' /etc/group || groupadd --system docker || return
        useradd -m -s /bin/bash -G docker runner 2>/dev/null || usermod -aG docker runner || return
    fi
    runner=$base/runner
    mkdir -p "$runner" "$base/guard" "$base/work" ${user:+/etc/sudoers.d} || return
    [ -z "$user" ] || echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/stablehand
}

# mount_package DEVICE. The workspace stays on the guest's own disk, which has the room.
mount_package() {
    mount -t ext4 -o noatime,nobarrier "$1" "$runner" && mkdir "$runner/_work" &&
        mount --bind "$base/work" "$runner/_work"
}

# receive_package BYTES
receive_package() {
    say send
    head -c "$1" | tar -xf - -C "$runner" && mkdir "$runner/_work"
}

# write_file PATH TEXT
write_file() { printf %s "$2" >"$1"; }

# share_network NAMES ASSIGNMENTS. The job's variables name the proxy and the CA, but sudo would drop
# them, and a Docker daemon does not see them.
share_network() {
    [ -n "$user" ] || return 0
    echo "Defaults env_keep += \"$1\"" >>/etc/sudoers.d/stablehand
    [ -d /run/systemd/system ] || return 0
    mkdir -p /etc/systemd/system/docker.service.d
    write_file /etc/stablehand-proxy "$2"
    printf '[Service]\nEnvironmentFile=/etc/stablehand-proxy\n' \
        >/etc/systemd/system/docker.service.d/stablehand.conf
    { systemctl daemon-reload && systemctl try-restart docker.service; } 2>/dev/null || :
}

report_refusal() {
    [ ! -s "$base/refusal" ] || say refusal "$(head -n 1 "$base/refusal")"
}

# Reports the hundredths of a CPU second that the guest has used, and its KiB of memory in use.
measure() {
    spent=0
    while :; do
        if [ "$system" = Darwin ]; then
            spent=$((spent + $(ps -A -o %cpu= | awk '{ sum += $1 } END { printf "%d", sum }')))
            used=$(vm_stat | awk '/page size/ { size = $8 / 1024 }
                /^Pages (active|wired|occupied)/ { pages += $NF } END { printf "%d", pages * size }')
        else
            read -r _ normal nice kernel _ </proc/stat
            { read -r _ total _ && read -r _ && read -r _ available _; } </proc/meminfo
            spent=$((normal + nice + kernel)) used=$((total - available))
        fi
        say use "$spent" "$used"
        report_refusal
        sleep 1
    done
}

# A login shell gives jobs the PATH that the image's tools were installed for. The commands reach it
# through a pipe, since they hold the just-in-time config.
as_user() {
    if [ -n "$user" ]; then
        printf '%s\n' "$1" | su -l "$user"
    else
        printf '%s\n' "$1" | "${SHELL:-/bin/sh}" -l
    fi
}

# run_listener EXPORTS CHECK. With CHECK, a new version of the runner first shows that it can start.
run_listener() {
    chmod +x "$base"/guard/*.sh
    [ -z "$user" ] || chown "$user:" "$base" "$runner" "$runner/_work"
    start="cd '$runner' && export $1"
    # Without this library, which small images lack, .NET starts only in its invariant mode.
    set -- "$2" /usr/lib/*/libicuuc.so.* /usr/lib64/libicuuc.so.*
    [ "$system" = Darwin ] || [ -e "$2" ] || [ -e "${3-}" ] ||
        start="$start DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1"
    if [ -n "$1" ]; then
        as_user "$start && bin/Runner.Listener --version" || { say broken && return 1; }
    fi
    # The listener stays in the foreground, because a background command would ignore SIGINT, and so
    # would every step that a person cancels.
    exec 3<&0
    { read -r _ <&3 && kill "$(cat "$base/pid")"; } &
    helpers=$!
    measure &
    helpers="$helpers $!"
    say started
    as_user "$start && echo \$\$ >../pid && exec bin/Runner.Listener run </dev/null" 3<&-
}

# finish CODE
finish() {
    # shellcheck disable=SC2086 # The variable holds two process ids.
    [ -z "${helpers-}" ] || kill $helpers 2>/dev/null
    report_refusal
    for log in "$runner"/_diag/*.log; do
        [ -f "$log" ] || continue
        say diag "==> ${log##*/} <=="
        tail -c 32000 "$log" | sed 's/^/::stablehand diag /'
    done
    say exit "$1"
}
