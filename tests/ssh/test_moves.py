"""A host's `ssh` changes, to another name of its machine or to another machine."""

from app.scaler.hosts.backend import HostConfig
from app.status.doctor.ssh import ChecksOverSsh
from tests.e2e.test_former_hosts import problems
from tests.e2e.test_persistent_fleets import run_a_job
from tests.e2e.test_reconciler import ONE
from tests.ssh.machines import Machine
from tests.ssh.test_daemon import ends_well, only, running_job
from tests.support.waiting import eventually


def remains_on(machine):
    return [*machine.home.glob("stablehand-runners"), *machine.state.glob("stablehand-agent")]


async def test_a_host_goes_on_under_another_name_of_its_machine(hurried, machine):
    machine.config.write_text(machine.config.read_text().replace("Host mini", "Host mini alias"))
    async with hurried.running(hosts=only(machine), pools=ONE) as sim:
        await run_a_job(hurried, "echo warm > cache")
        job, [listener] = await running_job(hurried), hurried.listeners()
        agents = machine.agents()
        hurried.configure(hosts={"mini": {"ssh": machine.ssh.replace("@mini", "@alias")}})
        await eventually(lambda: set(machine.agents()) - set(agents))
        await ends_well(hurried, job)
        assert (await run_a_job(hurried, "cat cache")).output.strip() == "warm"
        assert (hurried.listeners(), len(sim.runners.made)) == ([listener], 1)
        assert await problems(hurried, "host") == []


async def test_a_host_is_not_faulted_before_its_first_answer(hurried, machine):
    async with hurried.running():
        settings, checks = hurried.services.settings, ChecksOverSsh(hurried.services.hosts)
        hurried.configure(hosts=only(machine))
        settings.reload()
        config = HostConfig.of("mini", settings.current, "doctor")
        assert await checks.examine(config, runs_jobs=True, alone=False) == []

        async def is_examined():
            return "answers, with Stablehand" in str(await hurried.get("/api/v1/doctor"))

        await eventually(is_examined)


async def test_a_host_that_moves_to_another_machine_leaves_nothing_on_the_first(
    hurried, machine, tmp_path
):
    with Machine(tmp_path / "second") as second:
        async with hurried.running(hosts=only(machine)):
            job = await running_job(hurried)
            hurried.configure(hosts={"mini": second.way_in})
            await eventually(lambda: remains_on(second))
            later = await run_a_job(hurried, "pwd")
            assert (str(second.home) in later.output, job.conclusion) == (True, None)
            await ends_well(hurried, job)
            await eventually(lambda: not (remains_on(machine) or machine.agents()), 60)
            await run_a_job(hurried)
