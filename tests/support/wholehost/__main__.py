"""Makes the image and fetches what runs on it, so that no test's time limit has to cover that."""

from fleet.lab.assets import llama_build, model_gguf
from tests.support.wholehost import BUILDS, image

image.layer()
model_gguf()
for build in BUILDS:
    llama_build(build)
