"""Makes the images and fetches what runs on them, so that no test's time limit covers that."""

import os
import shutil

from tests.support.programs import full_path
from tests.support.wholehost import container_image, containers, fetch, unavailable

os.environ["PATH"] = full_path()
if reason := unavailable():
    print(f"Some tests will skip: {reason}.")
else:
    print("Preparing the test hosts, which takes a few minutes the first time.", flush=True)
    fetch()
    if shutil.which("mmdebstrap"):
        container_image.layer()
        for build in containers.BUILDS.values():
            container_image.llama_tar(build)
