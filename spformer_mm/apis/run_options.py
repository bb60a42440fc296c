"""The options that training and evaluation share."""

from typing import NamedTuple

from mmengine.config import Config

from spformer_mm.config.loading import LOADERS, set_data_root


class RunOptions(NamedTuple):
    """Each field overrides the config unless it has its default value."""

    data_root: str | None = None
    work_dir: str | None = None
    device: str | None = None
    launcher: str | None = None
    log_level: str | None = None
    precision: str | None = None
    loader_options: dict | None = None  # set on every dataloader

    def apply_to(self, config: Config) -> None:
        for key in ('work_dir', 'device', 'launcher', 'log_level', 'precision'):
            if value := getattr(self, key):
                config[key] = str(value)
        if self.data_root:
            set_data_root(config, self.data_root)
        for name in filter(config.get, LOADERS):
            config[name].update(self.loader_options or {})
