#!/bin/sh
# Builds the small guest image from Debian's packages, as root, into the file that is its argument.
# It boots in a few seconds under emulation. In place of systemd and cloud-init it has a script,
# which does what Stablehand needs of cloud-init: it runs the `user-data` of the seed disk.
set -eu
target=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

mmdebstrap --quiet --variant=essential \
    --include=busybox-static,ca-certificates,kmod,mawk,passwd,python3,sudo \
    --include=linux-image-cloud-amd64,tiny-initramfs \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    bookworm root

mkdir -p initrd/dev initrd/root initrd/modules
cp root/bin/busybox initrd/
kernel=$(basename root/lib/modules/*)
chroot root modprobe -S "$kernel" --show-depends -a \
    virtio_pci virtio_blk virtio_net virtio_console vfat nls_cp437 nls_ascii pvpanic-mmio |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >modules
number=10
while read -r module; do
    cp "root$module" "initrd/modules/$((number += 1)).ko"
done <modules
cat >initrd/init <<'END'
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t ext4 /dev/vda2 /root
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /init
END
cat >root/init <<'END'
#!/bin/sh
export PATH=/usr/sbin:/usr/bin
busybox mount -t proc proc /proc
busybox mount -t sysfs sys /sys
ln -s /proc/self/fd /dev/fd
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2
busybox mount -t vfat -o ro /dev/vdb1 /mnt
echo "The small guest is up."
sh /mnt/user-data
while :; do sleep 3600; done
END
chmod +x initrd/init root/init
for applet in ip mount; do [ -e "root/bin/$applet" ] || ln -s busybox "root/bin/$applet"; done
echo "127.0.0.1 localhost (none)" >root/etc/hosts
echo "nameserver 10.0.2.3" >root/etc/resolv.conf
(cd initrd && find . | cpio --quiet -o -H newc) >initrd.img

cat >syslinux.cfg <<'END'
DEFAULT linux
LABEL linux
KERNEL vmlinuz
APPEND initrd=initrd.img console=ttyS0 quiet mitigations=off panic=-1 cryptomgr.notests noreplace-smp
END
mkfs.vfat -C boot.fat $((31 * 1024)) >/dev/null
cp root/boot/vmlinuz-* vmlinuz
mcopy -i boot.fat vmlinuz initrd.img syslinux.cfg ::
syslinux --install boot.fat
rm -rf root/boot/* root/lib/modules

truncate -s 1G disk
printf '1MiB,31MiB,6,*\n32MiB,,83\n' | sfdisk --quiet disk
dd status=none conv=notrunc if=/usr/lib/syslinux/mbr/mbr.bin of=disk
dd status=none conv=notrunc bs=1M seek=1 if=boot.fat of=disk
mke2fs -q -t ext4 -E offset=$((32 << 20)) -d root disk 990M
mv disk "$target"
