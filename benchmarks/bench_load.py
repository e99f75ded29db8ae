from benchmarks.measure import peer

GUIDELLM = "guidellm==0.8.1"


def run():
    peer(GUIDELLM)
    yield from ()
