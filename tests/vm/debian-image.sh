#!/bin/sh
# Builds a guest image like Debian's own cloud image, from Debian's packages and as root, into the
# qcow2 file that is its argument. It has systemd, cloud-init and Docker, and nothing of Stablehand.
set -eu
target=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Installing the kernel would build an initramfs with every driver, twice. One is built below.
# shellcheck disable=SC2016 # mmdebstrap gives each hook the new root as $1.
mmdebstrap --quiet --variant=essential \
    --include=linux-image-cloud-amd64,initramfs-tools,zstd,systemd-sysv,udev,dbus,libpam-systemd \
    --include=cloud-init,cloud-guest-utils,ifupdown,iproute2,netbase,mawk,passwd,sudo \
    --include=apparmor,busybox-static,ca-certificates,docker.io,python3 \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt=force-unsafe-io \
    --customize-hook='printf "virtio_pci\nvirtio_blk\n" >>"$1/etc/initramfs-tools/modules"' \
    --customize-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/modules"' \
    --customize-hook='chroot "$1" dpkg-divert --quiet --remove --no-rename /usr/sbin/update-initramfs' \
    --customize-hook='chroot "$1" update-initramfs.real -c -k "$(ls "$1/lib/modules")"' \
    --essential-hook='chroot "$1" dpkg-divert --quiet --no-rename \
        --divert /usr/sbin/update-initramfs.real /usr/sbin/update-initramfs' \
    --essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
    bookworm root
mv root/usr/sbin/update-initramfs.real root/usr/sbin/update-initramfs

# A test's guest must ask no metadata address and no resolver. cloud-init still has to discover
# which of the two kinds of seed disk it was given.
echo "datasource_list: [ NoCloud, ConfigDrive, None ]" >root/etc/cloud/cloud.cfg.d/99-tests.cfg
sed -i 's/^hosts:.*/hosts: files/' root/etc/nsswitch.conf
echo "127.0.0.1 localhost" >root/etc/hosts
: >root/etc/resolv.conf
: >root/etc/machine-id
echo localhost >root/etc/hostname
echo LANG=C.UTF-8 >root/etc/default/locale
echo "LABEL=root / ext4 rw,discard,errors=remount-ro 0 1" >root/etc/fstab

# No registry can be reached, so a job makes its container's image with `docker import`.
mkdir -p container/bin
cp root/bin/busybox container/bin/
tar -cf root/opt/busybox.tar -C container .

cat >syslinux.cfg <<'END'
DEFAULT linux
LABEL linux
KERNEL vmlinuz
APPEND initrd=initrd.img root=LABEL=root ro console=ttyS0 mitigations=off cryptomgr.notests
END
mv root/boot/vmlinuz-* vmlinuz
mv root/boot/initrd.img-* initrd.img
mkfs.vfat -C boot.fat $((63 * 1024)) >/dev/null
mcopy -i boot.fat vmlinuz initrd.img syslinux.cfg ::
syslinux --install boot.fat

# The root partition comes last, so that cloud-init can grow it.
truncate -s 2G disk
printf '1MiB,63MiB,6,*\n64MiB,,83\n' | sfdisk --quiet disk
dd status=none conv=notrunc if=/usr/lib/syslinux/mbr/mbr.bin of=disk
dd status=none conv=notrunc bs=1M seek=1 if=boot.fat of=disk
mke2fs -q -t ext4 -L root -E offset=$((64 << 20)) -d root disk 1984M
qemu-img convert -f raw -O qcow2 disk "$target.new"
mv "$target.new" "$target"
