"""Collects the samples of running jobs, and adds them to the stored samples now and then."""

from collections.abc import Container, Sequence

from app.model.samples import MOST_SAMPLES, UsageSample, thinned
from app.store.database import Database
from app.store.samples import samples_of, saving_samples

# Jobs' usage is saved whenever any job ends. A running job's samples wait until they span this
# many seconds.
LEAST_SAVED = 10


class SampleRecorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[int, list[UsageSample]] = {}  # The keys are job ids.

    async def of(self, job_id: int) -> list[UsageSample]:
        unsaved = self._unsaved.get(job_id, [])
        stored = await samples_of(self._database, [job_id])
        return thinned([*stored.get(job_id, ()), *unsaved])

    def add(self, job_id: int, samples: Sequence[UsageSample]) -> None:
        joined = [*self._unsaved.get(job_id, ()), *samples]
        self._unsaved[job_id] = thinned(joined) if len(joined) > MOST_SAMPLES else joined

    async def save(self, running: Container[int] = ()) -> None:
        """Store the new samples. Adding the same sample twice changes nothing."""
        saving = {
            id: new
            for id, new in self._unsaved.items()
            if id not in running or new[-1].at - new[0].at >= LEAST_SAVED
        }
        if not saving:
            return
        stored = await samples_of(self._database, list(saving))
        joined = {id: [*stored.get(id, ()), *new] for id, new in saving.items()}
        await self._database.write_all(saving_samples(joined))
        self._unsaved = {id: new for id, new in self._unsaved.items() if saving.get(id) is not new}
