"""Running the API under uvicorn."""

import gc

import uvicorn

from ttbench_api.app import create_app
from ttbench_api.settings import ApiSettings
from ttbench_migrations import require_current


def make_server(settings: ApiSettings) -> uvicorn.Server:
    """Run it with `run([listener])`."""
    app = create_app(settings)
    require_current(app.state.database)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        forwarded_allow_ips=settings.trusted_proxies,
        server_header=False,
        timeout_graceful_shutdown=2,  # clients that wait or stream would hold it for minutes
        timeout_keep_alive=75,
    )
    return uvicorn.Server(config)


def tune_garbage_collector() -> None:
    """Call it once the API is loaded: a pass over its libraries would stop requests for 0.1 s."""
    gc.freeze()
