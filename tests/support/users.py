"""A user of a real llama-server, who streams an answer and never retries."""

import http.client
import json
import select
from concurrent.futures import Future
from contextlib import closing, contextmanager
from threading import Event, Thread

from tests.support import cli
from tests.support.sshd import wait_until


def stream(port, tokens, key=None):
    """The number of tokens that arrived before the stream ended or broke."""
    body = {"prompt": "Once", "n_predict": tokens, "ignore_eos": True, "stream": True}
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    connection, arrived = http.client.HTTPConnection("127.0.0.1", port, timeout=200), 0
    try:
        connection.request("POST", "/completion", json.dumps(body), headers)
        for line in connection.getresponse():
            if line.startswith(b"data: "):
                arrived = json.loads(line[6:]).get("tokens_predicted", arrived)
    except (OSError, http.client.HTTPException):
        pass
    finally:
        connection.close()
    return arrived


def begin_stream(port, tokens, key=None):
    """As `stream`, in the background."""
    answer = Future()
    Thread(target=lambda: answer.set_result(stream(port, tokens, key)), daemon=True).start()
    return answer


class SlowUser:
    """One whose request stays in flight for as long as a test likes, being sent slowly."""

    def __init__(self, port, tokens, key=None):
        body = {"prompt": "Once", "n_predict": tokens, "ignore_eos": True}
        self._rest = b" " * 100_000 + json.dumps(body).encode()
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=200)
        self._connection.putrequest("POST", "/completion")
        self._connection.putheader("Content-Length", len(self._rest))
        self._connection.putheader("Content-Type", "application/json")
        if key:
            self._connection.putheader("Authorization", f"Bearer {key}")
        self._connection.endheaders()

    def stay(self):
        """Keeps the server from giving up on it."""
        self._connection.send(self._rest[:1])
        self._rest = self._rest[1:]

    def finish(self):
        """The number of tokens in its answer."""
        self._connection.send(self._rest)
        return json.load(self._connection.getresponse())["tokens_predicted"]

    def close(self):
        self._connection.close()


def beside_a_user(port, windows, *job, key=None):
    """Runs a job while a request is in flight, which goes on only once the window waits for it.

    `windows` is the host's folder of windows. Returns the job's JSON.
    """
    earlier = set(windows.glob("2*/events"))
    with closing(SlowUser(port, 40, key)) as user:
        controller = cli.start(*job, "--format", "json")

        def waits():
            assert controller.poll() is None, controller.communicate()
            user.stay()
            new = set(windows.glob("2*/events")) - earlier
            return any("waiting" in events.read_text().split() for events in new)

        wait_until(waits, "the window to wait", 120)
        assert user.finish() == 40
    return json.loads(cli.finish(controller).stdout)


@contextmanager
def steady_users(port, addresses=("127.0.0.1",)):
    """For each address, one who keeps a connection and one who does not. Gives every outcome."""
    outcomes, done = [], Event()

    def ask(connection):
        body = json.dumps({"prompt": "A private matter", "n_predict": 6, "ignore_eos": True})
        # As any pool does, it gives up a connection that the server has closed meanwhile.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        try:
            connection.request("POST", "/completion", body)
            reply = connection.getresponse()
            return json.load(reply) and reply.status
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            return repr(error)

    def use(address, keeps):
        with closing(http.client.HTTPConnection(address, port, timeout=200)) as connection:
            while not done.wait(1.5):
                outcomes.append(ask(connection))
                if not keeps:
                    connection.close()

    users = [Thread(target=use, args=(a, keeps)) for a in addresses for keeps in (True, False)]
    for user in users:
        user.start()
    try:
        yield outcomes
    finally:
        done.set()
        for user in users:
            user.join()
