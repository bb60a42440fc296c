"""The verification worker, with a wrong, a crashing and a hanging kernel."""

import os
import signal
import time

from spformer_mm.ops import verification
from spformer_mm.ops.kernels import common

launch = common.launch


def launch_with_errors(kernel, grid, **arguments):
    module = kernel.fn.__module__
    if module.endswith('.cross_attention'):
        os.kill(os.getpid(), signal.SIGKILL)
    if module.endswith('.mix_neighbors'):
        time.sleep(3600)
    launch(kernel, grid, **arguments)
    if module.endswith('.expand') and arguments['d_values'] is not None:
        arguments['d_values'] *= 1.01  # Only the backward pass is wrong.


if __name__ == '__main__':
    common.launch = launch_with_errors
    verification.main()
