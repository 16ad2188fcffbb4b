import pytest

from tests.support.queue import CASE, Queue
from ttbench import Client
from ttbench.errors import Conflict, Forbidden, Unauthorized
from ttbench_store import attempts
from ttbench_store.jobs import service as jobs
from ttbench_store.users import logins


def test_disabling_a_user_ends_their_work_and_their_access(service, ttbench):
    queue = Queue(service.database)
    registration, _ = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    token = service.add_user("bob")
    queue.write(logins.log_in, token, "a cookie")
    with Client(service.url, token) as bob:
        done = bob.submit([CASE])
        queue.finish(registration, queue.claim(registration))
        running, claim = bob.submit([CASE]), queue.claim(registration)
        queued = bob.submit([CASE])
        family = bob.submit({"cases": [CASE], "target": {"each": True}})
        anothers = service.client.submit([CASE])
        bob.reserve_device("b/cpu", 600)
        code = bob.login_link().partition("#")[2]

        status, output = ttbench("user", "disable", "bob")
        assert status == 0, output
        states = [queue.job(job.id).state for job in (done, queued, family, anothers)]
        assert states == ["succeeded", "cancelled", "cancelled", "queued"]
        assert queue.write(attempts.renew, registration, claim), "its worker is told to stop it"
        queue.write(attempts.hand_back, claim, "cancelled")
        assert queue.job(running.id).state == "cancelled"
        assert service.client.device("b/cpu").reservation is None
        assert [result.user for result in service.client.results()] == ["bob"]
        assert "user, disabled" in ttbench("user", "list")[1]

        with pytest.raises(Unauthorized, match="disabled"):
            bob.me()
        assert queue.read(logins.authenticate, ["a cookie"]) is None
        for secret in (token, code):
            with pytest.raises(Unauthorized):
                queue.write(logins.log_in, secret, "another cookie")
        with pytest.raises(Forbidden, match="disabled"):  # a request that was let in before
            queue.write(jobs.submit, "bob", queue.plan())

        assert ttbench("user", "enable", "bob")[0] == 0
        assert bob.submit([CASE]).state == "queued"
    enabled, disabled = service.client.audit(limit=2)
    assert (enabled.action, disabled.action) == ("user.enable", "user.disable")
    assert (disabled.actor, disabled.details) == ("admin", {"jobs": 4, "devices": ["b/cpu"]})


def test_the_last_admin_who_can_log_in_stays_one(service, ttbench, database_url, monkeypatch):
    service.add_user("gone", admin=True)
    service.client.revoke_tokens("gone")
    service.add_user("away", admin=True)
    assert service.client.disable_user("away").disabled
    with pytest.raises(Conflict, match="last admin"):
        service.client.disable_user("admin")
    with pytest.raises(Conflict, match="last admin"):
        service.client.change_user("admin", admin=False)
    assert service.http.post("/v1/users/nobody/disable").status_code == 404

    monkeypatch.setenv("TTBENCH_DATABASE_URL", database_url)  # the commands now bypass the API
    assert ttbench("user", "disable", "admin")[0] == 1
    assert ttbench("user", "enable", "away")[0] == ttbench("user", "disable", "admin")[0] == 0


def test_a_long_reservation_is_lowered_to_the_services_limit_and_shows_as_use(service):
    queue = Queue(service.database)
    registration = queue.add_device()
    with Client(service.url, service.add_user("bob")) as bob:
        (warning,) = bob.reserve_device("cpu", 86_400).warnings
        assert "lowered to 28,800 s" in warning
        queue.lend(registration, bob.me(), 28_800, held_s=500)
        listed = {user.name: user.used_s for user in bob.users()}
        assert [bob.me().used_s, listed["bob"]] == pytest.approx([500, 500], abs=15)
