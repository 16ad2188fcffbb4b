"""Looking for changes in the background, as results arrive.

The API's child does the work, as a large job leaves thousands of lines to analyse. It waits while
this API imports a large file, whose every batch would have the same lines analysed again.
"""

import asyncio
import logging

from ttbench.errors import Unavailable
from ttbench_api.child import Child
from ttbench_api.intake import Intake
from ttbench_api.transactions import ask
from ttbench_store.database import Database
from ttbench_store.results import detection

log = logging.getLogger(__name__)

_POLL_S = 2


async def keep_detecting(database: Database, child: Child, intake: Intake) -> None:
    while True:
        await asyncio.sleep(_POLL_S)
        try:
            left = await ask(database, detection.pending)
            while left and not intake.importing:
                left = await child.run(detection.catch_up)
        except Unavailable as error:
            log.debug("%s", error)  # upkeep reports an outage
        except Exception:
            log.exception("could not look for changes")
