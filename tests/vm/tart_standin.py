"""A stand-in for `tart`, with the commands, output and errors of Tart 2.35. Linux runs it.

A VM is a folder, and its guest is whatever `tart exec` starts: local processes with a home in that
folder. They find the programs in MAC/guest first, which answer as an unprivileged user's would.

The first argument is the folder MAC. It holds the registry, a log of the calls, and in `faults` a
file for each thing that is wrong. SIGUSR1 makes a `tart run` say that its guest has crashed.
"""

import argparse
import fcntl
import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

MAC = Path(sys.argv.pop(1))
HOME = Path(os.environ.get("TART_HOME") or Path.home() / ".tart")
VMS, CACHE = HOME / "vms", HOME / "cache"
SUBREAPER = 36  # This is PR_SET_CHILD_SUBREAPER.


def fail(message, code=1):
    print(message, file=sys.stderr, flush=True)
    os._exit(code)


def fault(name):
    return (MAC / "faults" / name).exists()


def opened(name):
    if "/" in name or not (VMS / name / "config.json").exists():
        fail(f'the specified VM "{name}" does not exist', 2)
    return VMS / name


def config_of(vm):
    return json.loads((vm / "config.json").read_text())


def is_running(vm):
    try:
        with (vm / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def state_of(vm):
    running = is_running(vm) and not fault("lists-as-stopped")
    state = "running" if running else "suspended" if (vm / "state").exists() else "stopped"
    return {"Running": running, "State": state}


def local_vms():
    return [path.parent for path in sorted(VMS.glob("*/config.json"))]


def cached(name):
    return CACHE / name.replace("/", "%")


def list_(_):
    rows = []
    for vm in local_vms():
        with suppress(FileNotFoundError):
            sizes = {"Disk": config_of(vm)["Disk"], "Size": 20, "Accessed": "2026-01-02T03:04:05Z"}
            rows.append({"Source": "local", "Name": vm.name, **sizes, **state_of(vm)})
    print(json.dumps(rows, indent=2))


def get(options):
    vm = opened(options.name)
    facts = {key: config_of(vm)[key] for key in ("OS", "CPU", "Memory", "Disk")}
    print(json.dumps({**facts, "Size": "20.125", **state_of(vm)}, indent=2))


def make_room(but):
    if fault("disk-is-short") and "TART_NO_AUTO_PRUNE" not in os.environ:
        for image in set(CACHE.iterdir()) - {cached(but)}:
            image.unlink()


def pull(options):
    name = options.name
    if "/" not in name and (VMS / name).exists():
        print(f'"{name}" is a local image, nothing to pull here!')
        return
    if "." not in name.partition("/")[0]:
        fail(f"failed to parse remote name: mismatched input in {name}")
    print(f"pulling {name}...\npulling manifest...")
    if fault("offline"):
        fail("Error: The Internet connection appears to be offline.")
    if not (image := json.loads((MAC / "registry.json").read_text()).get(name)):
        fail('Error: UnexpectedHTTPStatusCode(when: "pulling manifest", code: 404)')
    make_room(but=name)
    print("pulling disk (25.0 GB compressed)...\n0%\n\x1b[1A\r\x1b[J42%")
    while fault("slow-pull"):
        time.sleep(0.02)
    cached(name).write_text(json.dumps(image))
    print("\x1b[1A\r\x1b[J100%")


def fqn(options):
    if not cached(options.name).exists():
        fail(f"OCI storage error: {options.name} is not a digest and doesn't point to a digest")
    version = json.loads(cached(options.name).read_text())["version"]
    print(f"{options.name.partition(':')[0]}@sha256:{version:064x}")


def clone(options):
    if "/" in options.name and not cached(options.name).exists():
        pull(options)
    source = cached(options.name) if "/" in options.name else opened(options.name) / "config.json"
    (draft := HOME / f"tmp-{os.getpid()}" / "home").mkdir(parents=True)
    shutil.copy(source, draft.parent / "config.json")
    shutil.rmtree(VMS / options.new, ignore_errors=True)
    draft.parent.rename(VMS / options.new)
    make_room(but=options.name)


def set_(options):
    config = config_of(vm := opened(options.name))
    too_little = "Error: LessThanMinimalResourcesError: VM should have"
    if config["OS"] == "darwin" and options.cpu is not None and options.cpu < config["least_cpus"]:
        fail(f"{too_little} {config['least_cpus']} CPU cores at minimum (requested {options.cpu})")
    if config["OS"] == "darwin" and (options.memory or 4096) < config["least_memory"]:
        least, asked = config["least_memory"] * 2**20, options.memory * 2**20
        fail(f"{too_little} {least} bytes of memory at minimum (requested {asked})")
    if options.disk_size and options.disk_size < (now := config.get("true_disk", config["Disk"])):
        new = f"new disk size of {options.disk_size} GB"
        fail(f"{new} should be larger than the current disk size of {now} GB")
    given = {"CPU": options.cpu, "Memory": options.memory, "Disk": options.disk_size}
    (vm / "new.json").write_text(json.dumps(config | {k: v for k, v in given.items() if v}))
    (vm / "new.json").replace(vm / "config.json")


def delete(options):
    for name in options.names:
        if is_running(vm := opened(name)):
            fail(f'VM "{name}" is running')
        (vm / "config.json").unlink()
        shutil.rmtree(vm, ignore_errors=True)


def stop(options):
    if not is_running(vm := opened(options.name)):
        fail(f'VM "{options.name}" is not running', 2)
    if fault("unkillable"):
        return
    pid, deadline = int((vm / "pid").read_text()), time.monotonic() + options.timeout
    os.kill(pid, signal.SIGINT)
    while is_running(vm):
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
            return
        time.sleep(0.02)


def ip(options):
    running = is_running(opened(options.name))
    if not running or fault("never-boots"):
        fail("no IP address found" + ("" if running else ", is your VM running?"))
    print("127.0.0.1")


def refuse_to_start(vm, options):
    if options.net_softnet or options.net_softnet_allow:
        if not shutil.which("softnet"):
            fail('Error: InitializationFailed(why: "softnet not found in PATH")')
        if fault("softnet-lacks-root"):
            print("root privileges are required to run and passwordless sudo was not available")
            fail('Error: RuntimeFailed(why: "Softnet process terminated prematurely")')
    if fault("locked-keychain"):
        fail('Error: Error Domain=VZErrorDomain Code=-9 "Failed to generate keypair"')
    others = [v.name for v in local_vms() if is_running(v) and config_of(v)["OS"] == "darwin"]
    if config_of(vm)["OS"] == "darwin" and len(others) + fault("unlisted-guest") >= 2:
        fail(f"The number of VMs exceeds the system limit (other running VMs: {', '.join(others)})")


def run(options):
    signals = {signal.SIGINT, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    vm = opened(options.name)
    with (HOME / "lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if is_running(vm):
            fail(f'VM "{vm.name}" is already running!', 2)
        refuse_to_start(vm, options)
        (vm / "pid").write_text(str(os.getpid()))
        fcntl.flock(os.open(vm / "lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    power, switch = os.pipe()
    if not (guest := os.fork()):
        try:
            be_the_guest(vm, power)
        finally:
            os._exit(0)
    while (number := signal.sigwait(signals)) == signal.SIGINT and fault("ignores-stop"):
        pass
    crash = 'guest has stopped the virtual machine due to error: Code=1 "Internal error."'
    print("Stopping VM..." if number == signal.SIGINT else crash)
    os.close(switch)
    os.waitpid(guest, 0)


def be_the_guest(vm, power):
    """Serve as the guest's agent until `tart run` is gone, and then end all that it started."""
    import ctypes

    import psutil

    os.setsid()
    os.dup2(power, 0)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.closerange(3, 1024)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    ctypes.CDLL(None).prctl(SUBREAPER, 1, 0, 0, 0)
    os.chdir(vm)  # A socket's address holds only about 100 bytes.
    Path("control.sock").unlink(missing_ok=True)
    agent = socket.socket(socket.AF_UNIX)
    if not fault("never-boots"):
        agent.bind("control.sock")
        agent.listen()
    Path("powered").touch()
    while 0 not in select.select([0] if fault("never-boots") else [0, agent], [], [])[0]:
        threading.Thread(target=serve, args=(vm, agent.accept()[0]), daemon=True).start()
    while offspring := psutil.Process().children(recursive=True):
        for process in offspring:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(offspring, 0.1)


def serve(vm, client):
    """Run one command. As Tart's agent does, kill it if the client goes."""
    import subprocess

    request, (source, sink), _, _ = socket.recv_fds(client, 65536, 2)
    programs = MAC / "guest"
    env = {
        "HOME": str(vm / "home"),
        "PATH": f"{programs / config_of(vm)['OS']}:{programs}:/usr/bin:/bin",
        "SHELL": str(programs / "login-shell"),
    }
    streams = {"stdin": source, "stdout": sink, "stderr": sink}
    command = subprocess.Popen(json.loads(request), cwd=vm / "home", env=env, **streams)
    os.close(source)
    os.close(sink)
    threading.Thread(target=lambda: (client.recv(1), command.kill()), daemon=True).start()
    client.sendall(str(command.wait()).encode())


def copy(source, sink):
    with suppress(OSError), open(sink, "wb", closefd=sink != 1) as target:
        while data := os.read(source, 1 << 16):
            target.write(data)
            target.flush()


def exec_(options):
    if not is_running(vm := opened(options.name)):
        fail(f'VM "{options.name}" is not running', 2)
    os.chdir(vm)
    agent = socket.socket(socket.AF_UNIX)
    if agent.connect_ex("control.sock"):
        fail(
            "Failed to connect to the VM using its control socket: The operation could not be "
            "completed, is the Tart Guest Agent running?"
        )
    (its_input, given), (printed, its_output) = os.pipe(), os.pipe()
    socket.send_fds(agent, [json.dumps(options.command).encode()], [its_input, its_output])
    os.close(its_input)
    os.close(its_output)
    source = 0 if options.i else os.open(os.devnull, os.O_RDONLY)
    threading.Thread(target=copy, args=(source, given), daemon=True).start()
    copy(printed, 1)
    os._exit(int(agent.recv(16) or 1) % 256)


def main():
    parser = argparse.ArgumentParser()
    argparse.ArgumentParser.error = lambda _, message: fail(f"Error: {message}", 64)
    commands = parser.add_subparsers(required=True)

    def command(action, *positionals, **flags):
        one = commands.add_parser(action.__name__.rstrip("_"), allow_abbrev=False)
        one.set_defaults(action=action)
        for name in positionals:
            one.add_argument(name)
        for name, how in flags.items():
            one.add_argument(("--" if name[1:] else "-") + name.replace("_", "-"), **how)
        return one

    switch, number = {"action": "store_true"}, {"type": int}
    as_json = {"choices": ["json"], "required": True}
    command(list_, source={"choices": ["local"], "required": True}, format=as_json)
    command(get, "name", format=as_json)
    command(pull, "name")
    command(fqn, "name")
    command(clone, "name", "new")
    command(set_, "name", cpu=number, memory=number, disk_size=number)
    command(delete).add_argument("names", nargs="+")
    command(stop, "name", timeout={**number, "default": 30})
    command(ip, "name", wait=number, resolver={"choices": ["dhcp", "arp", "agent"]})
    command(
        run,
        "name",
        no_graphics=switch,
        no_clipboard=switch,
        no_audio=switch,
        net_softnet=switch,
        net_softnet_allow={},
    )
    command(exec_, "name", i=switch).add_argument("command", nargs=argparse.REMAINDER)
    sys.stdout.reconfigure(line_buffering=True)
    with (MAC / "calls").open("a") as log:
        log.write(f"{json.dumps(sys.argv[1:])}\n")
    for folder in (VMS, CACHE):
        folder.mkdir(parents=True, exist_ok=True)
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
