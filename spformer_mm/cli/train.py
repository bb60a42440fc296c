"""Train a segmentor or a classifier."""

import argparse

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, optional=True)
    options.add_runner(parser)
    parser.add_argument(
        '--resume', nargs='?', const=True, default=False, metavar='CHECKPOINT',
        help="continue from a checkpoint (default: the work directory's latest)",
    )  # fmt: skip
    parser.add_argument(
        '--steps', type=options.parse_positive_int, metavar='N', help='training iterations'
    )
    parser.add_argument(
        '--batch', type=options.parse_positive_int, metavar='N', help='images per process'
    )
    parser.add_argument(
        '--crop',
        type=options.parse_positive_int,
        metavar='SIDE',
        help='of training crops and test windows',
    )
    parser.add_argument('--no-validate', action='store_true')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale by the total batch size'
    )
    parser.add_argument(
        '--no-persistent-workers',
        action='store_true',
        help='restart the dataloader workers for each validation',
    )


def run(arguments: argparse.Namespace) -> int:
    from spformer_mm.apis.training import load_training_config, train
    from spformer_mm.config.loading import drop_stages
    from spformer_mm.config.shortcuts import set_crop, set_steps
    from spformer_mm.engine.distributed import run_distributed_job

    overrides = options.parse_overrides(arguments)
    config = load_training_config(arguments.config, overrides, arguments.resume, arguments.work_dir)
    options.parse_run_options(arguments).apply_to(config)
    if arguments.steps:
        set_steps(config, arguments.steps)
    if arguments.batch:
        config.train_dataloader.batch_size = arguments.batch
    if arguments.crop:
        set_crop(config, arguments.crop)
    if arguments.no_validate:
        drop_stages(config, 'val')
    if arguments.auto_scale_lr:
        config.merge_from_dict({'auto_scale_lr.enable': True})
    return run_distributed_job(lambda: train(config, arguments.resume, arguments.overwrite))
