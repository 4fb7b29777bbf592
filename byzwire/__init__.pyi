from .auditing.auditor import Audit as Audit, audit as audit
from .auditing.minimiser import Minimum as Minimum, minimize as minimize
from .common.aggregation.base import AggregationContext as AggregationContext
from .common.aggregation.custom import Rule as Rule, Stage as Stage
from .common.components import State as State
from .common.compression.custom import Compressor as Compressor
from .common.compression.message import Message as Message
from .common.errors import InputError as InputError, RunError as RunError
from .common.methods.algorithms import ServerAlgorithm as ServerAlgorithm, WorkerAlgorithm as WorkerAlgorithm
from .common.methods.base import AnyCompressor as AnyCompressor, Method as Method
from .common.methods.downlinks import Ef21Downlink as Ef21Downlink, SendAggregate as SendAggregate
from .common.methods.estimators import Minibatch as Minibatch, Momentum as Momentum
from .common.methods.feedback import ErrorFeedback as ErrorFeedback, NoFeedback as NoFeedback
from .common.methods.parts import (
    Downlink as Downlink,
    Estimator as Estimator,
    Feedback as Feedback,
    Optimiser as Optimiser,
    Parts as Parts,
)
from .common.wire.broadcasts import Broadcast as Broadcast
from .integrations.flower import join_flower as join_flower
from .integrations.server import serve as serve
from .integrations.site import Site as Site, join as join
from .integrations.trainer import TrainerCallback as TrainerCallback
from .prediction import Predictor as Predictor, load as load
from .runtime.api import Result as Result, run as run
from .runtime.checking import check as check
from .vectors import aggregate as aggregate, top_k as top_k
from .worker.attacks.custom import Attack as Attack, AttackContext as AttackContext
