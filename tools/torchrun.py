"""Run torchrun, but exit with status 143 and no traceback if the job is preempted."""

import signal
import sys

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import get_args_parser, run

PREEMPTED_STATUS = 128 + signal.SIGTERM

if __name__ == '__main__':
    try:
        run(get_args_parser().parse_args())
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except ChildFailedError as error:
        if error.get_first_failure()[1].exitcode != PREEMPTED_STATUS:
            raise
        sys.exit(PREEMPTED_STATUS)
