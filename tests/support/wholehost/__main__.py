"""Makes the image and fetches what runs on it, so that no test's time limit has to cover that."""

from fleet.lab.assets import llama_build, model_gguf
from tests.support.wholehost import BUILDS, container_image, containers, image

image.layer()
model_gguf()
for build in BUILDS:
    llama_build(build)
container_image.layer()
for build in containers.BUILDS.values():
    container_image.llama_tar(build)
