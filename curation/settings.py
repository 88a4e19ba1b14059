"""Settings models. Precedence, highest first: arguments, `CURATION_` environment variables, curation.toml."""

import re
import tomllib
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, Strict, ValidationError, field_validator
from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as EnvironmentValueError

from curation.errors import CurationError, format_validation_error
from curation.traces.signals import DEFAULT_SIGNALS, Signal
from curation.traces.trace_urls import find_template_error

SETTINGS_FILE = Path("curation.toml")
# Strict, because Pydantic would otherwise parse the integer 30 as a Unix timestamp.
TimeBound = str | Annotated[datetime, Strict()] | Annotated[date, Strict()]


class SettingsSection(BaseModel):
    """An immutable settings section that rejects unknown keys. docs/reference/settings.md lists the keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class MineSettings(SettingsSection):
    """The `[mine]` section: time window, candidate selection and set size."""

    name: str | None = None
    agent: str | None = None
    environment: str | None = None
    since: TimeBound = "30d"
    until: TimeBound | None = None
    signals: list[Signal] = Field(default=list(DEFAULT_SIGNALS), min_length=1)
    feedback: str | None = None
    low_scores: dict[str, float] = {}
    min_attempts: int = Field(default=2, ge=2)
    size: int = Field(default=300, ge=1)
    suspects: int = Field(default=100, ge=0)
    control: int = Field(default=30, ge=0)
    max_cost_usd: float = Field(default=2, ge=0)
    seed: int = Field(default=0, ge=0)
    embedding_model: str | None = None
    trace_url: str | None = None

    @field_validator("trace_url")
    @classmethod
    def _validate_trace_url(cls, template: str | None) -> str | None:
        if template and (error := find_template_error(template)):
            raise ValueError(error)
        return template


class StoreSettings(SettingsSection):
    """The `[store]` section: run store location, retention and late-arrival allowance."""

    location: str = ".curation/store"
    retention_days: int = Field(default=90, ge=0)
    late_hours: float = Field(default=24, ge=0)


class FlowSettings(SettingsSection):
    """The `[flows]` section: scheduled set, notification blocks, secrets and Dask."""

    golden_set: str | None = None
    notify: list[Annotated[str, Field(pattern=r"^[\w-]+/[\w-]+$")]] = []
    secrets: dict[str, str] = {}
    dask: Annotated[int, Field(ge=1)] | Annotated[str, Field(pattern=r"^(tcp|tls|wss?)://")] | None = None


class PrivacySection(SettingsSection):
    """The `[privacy]` section: redaction rules and the name detection model."""

    keep_media: bool = False
    user_field: str | None = None
    key: SecretStr | None = None
    patterns: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    name_model: str = "openai/privacy-filter"

    @field_validator("patterns", "allow")
    @classmethod
    def _validate_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for number, pattern in enumerate(patterns, 1):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"entry {number} is not a regular expression ({error})") from None
        return patterns

    @field_validator("name_model", mode="before")
    @classmethod
    def _normalize_disabled_model(cls, model: object) -> object:
        return "" if model in (False, "off", "false") else model


class AxisSettings(SettingsSection):
    """An entry of `[eval.fields]` or `[eval.axes]`: the rubric and thresholds of one axis."""

    rubric: str | None = Field(default=None, min_length=1)
    min_rate: float | None = Field(default=None, ge=0, le=1)
    min_score: float | None = None
    enabled: bool = True


class ToolSettings(SettingsSection):
    """An `[eval.tools.NAME]` table. What it leaves out is inferred."""

    effect: Literal["read", "write"] | None = None
    free_text: list[str] | None = None


class EvalSettings(SettingsSection):
    """The `[eval]` section: target, judges, limits and gate thresholds."""

    approved_only: bool = False
    target: str | None = None
    deps: str | None = None
    stubs: str | None = None
    policy: str | None = None
    evaluators: list[str] = []
    live: list[str] = []
    read_only: list[str] = []
    tools: dict[str, ToolSettings] = {}
    model: str | None = None
    judge_model: str | list[str] | None = None
    min_kappa: float = Field(default=0.6, ge=-1, le=1)
    repeat: int = Field(default=1, ge=1)
    concurrency: int = Field(default=16, ge=1)
    timeout_s: float = Field(default=120, gt=0)
    max_cost_usd: float = Field(default=10, ge=0)
    min_rate: float | None = Field(default=None, ge=0, le=1)
    max_attempts: int | None = Field(default=None, ge=1)
    max_latency_s: float = Field(default=60, gt=0)
    max_trial_cost_usd: float = Field(default=1, gt=0)
    fields: dict[str, AxisSettings] = {}
    axes: dict[str, AxisSettings] = {}


class MonitorSettings(SettingsSection):
    """The `[monitor]` section: drift thresholds, and the sample size and budget of live scoring."""

    min_shift: float = Field(default=0.15, gt=0)
    min_cluster_runs: int = Field(default=5, ge=1)
    max_uncovered: float = Field(default=0.2, gt=0, le=1)
    sample: int = Field(default=50, ge=0, le=100)  # The store retains the content of 100 clean runs per day.
    max_cost_usd: float = Field(default=2, ge=0)
    min_fall: float = Field(default=0.05, gt=0, le=1)


class SourceSettings(SettingsSection):
    """The subset of settings needed to read traces."""

    sources: list[str]
    schemes: dict[str, str]
    columns: dict[str, str]


class IngestSettings(SettingsSection):
    """The subset of settings needed for ingestion. `mine` sets the window and which runs retain their content."""

    source_settings: SourceSettings
    store: StoreSettings
    mine: MineSettings
    privacy: PrivacySection
    repository_location: str | None = None


class Settings(BaseSettings):
    """All settings. Construct with `load_settings`."""

    model_config = SettingsConfigDict(env_prefix="CURATION_", env_nested_delimiter="__", extra="forbid", frozen=True)

    sources: list[str] = []
    schemes: dict[str, str] = {}
    columns: dict[str, str] = {}
    out: str = "golden_sets"
    home: str | None = None
    results: str = ".curation/results"
    store: StoreSettings = StoreSettings()
    mine: MineSettings = MineSettings()
    eval: EvalSettings = EvalSettings()
    flows: FlowSettings = FlowSettings()
    monitor: MonitorSettings = MonitorSettings()
    privacy: PrivacySection = PrivacySection()

    @property
    def source_settings(self) -> SourceSettings:
        """The subset of settings needed to read traces."""
        return SourceSettings(sources=self.sources, schemes=self.schemes, columns=self.columns)

    @property
    def ingest_settings(self) -> IngestSettings:
        """The subset of settings needed for ingestion."""
        return IngestSettings(
            source_settings=self.source_settings,
            store=self.store,
            mine=self.mine,
            privacy=self.privacy,
            repository_location=self.repository_location,
        )

    @property
    def repository_location(self) -> str:
        """Location of the set repository: the `home` setting, or else `out`."""
        return self.home or self.out

    @property
    def scheduled_set(self) -> str | None:
        """Name of the set that scheduled evaluations run, or None if none is configured."""
        return self.flows.golden_set or self.mine.name

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Return the sources in precedence order: `init_settings`, `env_settings`, curation.toml."""
        return init_settings, env_settings, InitSettingsSource(settings_cls, _read_settings_file())


def load_settings(**overrides: Any) -> Settings:
    """Return the settings with `overrides` applied. Pass a section as a dict. None values are ignored.

    Raises:
        CurationError: If curation.toml is unreadable, or a setting is unknown or invalid.
    """
    if overrides.get("out"):  # An explicit `out` also overrides the publishing location.
        overrides.setdefault("home", overrides["out"])
    try:
        return Settings(**_drop_none_values(overrides))
    except (ValidationError, EnvironmentValueError) as error:
        message = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
        message = message.replace("Extra inputs are not permitted", "no such setting")
        raise CurationError(
            f"Invalid setting {message}. Correct it in {SETTINGS_FILE}, its CURATION_ variable or its flag; "
            "docs/reference/settings.md lists them all."
        ) from None


def _drop_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _drop_none_values(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None
    }


def _read_settings_file() -> dict[str, Any]:
    try:
        return tomllib.loads(SETTINGS_FILE.read_text(encoding="utf-8-sig")) if SETTINGS_FILE.exists() else {}
    except (ValueError, OSError) as error:
        raise CurationError(f"{SETTINGS_FILE}: {error}. Correct it, and save it as UTF-8 TOML.") from None
