"""A whole runtime, as an example: it gives the network one image at a time."""

import torch


class ToyRuntime:
    images = 0  # how many it has run

    def suits(self, program):
        return True

    def compile(self, program, wanted):
        def run(pixels):
            self.images += len(pixels)
            outputs = [program.run(image[None], wanted) for image in pixels]
            return {name: torch.cat([each[name] for each in outputs]) for name in wanted}

        return run
