# What plugins may import as `from mmx.api import NAME`. Each name's docstring is its reference.
# ruff: noqa: I001

# Tasks: the light half, the built-in ones to derive from, and what they score and review
from .interfaces.task import Task as Task
from .interfaces.task import loaders as loaders
from .interfaces.task import task_named as task_named
from .interfaces.task import task_of as task_of
from .tasks.classification.task import Classification as Classification
from .tasks.detection.task import Detection as Detection
from .metrics.boxes import find_overlaps as find_overlaps
from .metrics.boxes import match_greedily as match_greedily
from .metrics.average_precision import coco_summary as coco_summary
from .metrics.detection import BoxRule as BoxRule
from .metrics.detection import RULES as RULES
from .metrics.scores import Scores as Scores
from .metrics.scores import Scoring as Scoring
from .interfaces.evaluation import Evaluation as Evaluation
from .interfaces.evaluation import Example as Example
from .interfaces.evaluation import Review as Review
from .interfaces.evaluator import Evaluated as Evaluated
from .interfaces.diagnosis import Evidence as Evidence
from .interfaces.diagnosis import Proposal as Proposal

# Tasks: the torch half
from .engine.network import Network as Network
from .engine.network import Validated as Validated
from .openmmlab.amp import widened as widened
from .tasks.classification.network import ClassifierNetwork as ClassifierNetwork
from .tasks.detection.network import DetectorNetwork as DetectorNetwork
from .engine.dataset import ResizedSamples as ResizedSamples
from .engine.dataset import CachedImages as CachedImages
from .tasks.detection.dataset import BoxedImages as BoxedImages
from .engine.dataset import as_inputs as as_inputs
from .engine.network import by_image as by_image

# What dense heads share
from .tasks.detection.dense import SelectingHead as SelectingHead
from .tasks.detection.dense import Truth as Truth
from .tasks.detection.dense import Assignment as Assignment
from .tasks.detection.dense import assign_aligned as assign_aligned
from .tasks.detection.dense import by_point as by_point
from .tasks.detection.dense import cell_centres as cell_centres
from .tasks.detection.dense import class_loss as class_loss
from .tasks.detection.dense import first_logits as first_logits
from .tasks.detection.dense import point_grid as point_grid
from .tasks.detection.dense import points_inside as points_inside
from .tasks.detection.dense import tower as tower

# Model sources and weight importers
from .interfaces.model import ModelParts as ModelParts
from .interfaces.model import Runtime as Runtime
from .interfaces.model import LoadedModel as LoadedModel
from .inference.loading import load as load
from .runs.metadata import Metadata as Metadata
from .weights import Weights as Weights
from .weights import StandIn as StandIn
from .engine.checkpoints import read_checkpoint as read_checkpoint
from .config.loading import load_config as load_config
from .config.zoo import is_published_cached as is_published_cached

# Layers that a file of weights changes, such as activations
from .engine.variations import ACTIVATIONS as ACTIVATIONS
from .engine.variations import VARIATIONS_KEY as VARIATIONS_KEY
from .engine.variations import Variable as Variable
from .engine.variations import variations_tensor as variations_tensor

# The optional methods of a network's parts and of transforms
from .interfaces.parts import Decodes as Decodes
from .interfaces.parts import FitsToData as FitsToData
from .interfaces.parts import FitsToInput as FitsToInput
from .interfaces.parts import FitsToWeights as FitsToWeights
from .interfaces.parts import Flips as Flips
from .interfaces.parts import HasHeatLayer as HasHeatLayer
from .interfaces.parts import HasOutputs as HasOutputs
from .interfaces.parts import HasReportSection as HasReportSection
from .interfaces.parts import KeepsClasses as KeepsClasses
from .interfaces.parts import MixesImages as MixesImages
from .interfaces.parts import PublishesInput as PublishesInput
from .interfaces.parts import StartsHead as StartsHead

# Extensions and result formats
from .interfaces.extension import Extension as Extension
from .interfaces.extension import Options as Options
from .interfaces.extension import Stage as Stage
from .interfaces.extension import Step as Step
from .interfaces.extension import EndsClips as EndsClips
from .interfaces.extension import LooksAhead as LooksAhead
from .interfaces.evaluation import Analysis as Analysis
from .interfaces.extension import Feed as Feed
from .interfaces.extension import TrainingSet as TrainingSet
from .interfaces.writer import ResultWriter as ResultWriter
from .interfaces.writer import Layout as Layout
from .inference.writers import outline_columns as outline_columns
from .data.predictions import UNFINISHED as UNFINISHED
from .data.predictions import PARTIAL as PARTIAL

# From frames to predictions
from .interfaces.frames import Clip as Clip
from .interfaces.frames import Frame as Frame
from .data.images import page_extents as page_extents
from .data.images import read_pages as read_pages
from .data.images import TooManyPixelsError as TooManyPixelsError
from .inference.sources import find_inputs as find_inputs
from .interfaces.model import Request as Request
from .interfaces.model import Arrays as Arrays
from .interfaces.model import RawOutput as RawOutput
from .interfaces.prediction import Prediction as Prediction
from .interfaces.prediction import Overlay as Overlay
from .inference.pipeline import infer as infer
from .inference.pipeline import batch_size as batch_size
from .inference.predictor import Predictor as Predictor
from .inference.predictor import ClipRun as ClipRun
from .inference.pipeline import infer_samples as infer_samples
from .inference.pipeline import in_parts as in_parts
from .inference.pipeline import raise_unreadable as raise_unreadable
from .preprocess import Preprocess as Preprocess
from .preprocess import Placement as Placement
from .preprocess import at_full_range as at_full_range
from .preprocess import resize as resize
from .preprocess import read_resized as read_resized
from .preprocess import normalise as normalise

# Boxes and their geometry
from .ops.boxes import Boxes as Boxes
from .ops.boxes import BoxGeometry as BoxGeometry
from .postprocess import chosen_labels as chosen_labels
from .ops.geometry import enclosing as enclosing
from .ops.geometry import linked_groups as linked_groups
from .ops.geometry import overlapping as overlapping
from .ops.geometry import shared_areas as shared_areas
from .ops.geometry import shared_sides as shared_sides
from .ops.geometry import sides as sides
from .ops.nms import OVERLAPPING as OVERLAPPING
from .ops.nms import EVERY_PAIR as EVERY_PAIR
from .ops.nms import cross_class_ious as cross_class_ious
from .ops.nms import nms as nms
from .ops.nms import nms_by_geometry as nms_by_geometry
from .ops.nms import select as select
from .ops.nms import select_by_geometry as select_by_geometry
from .ops.nms import selection_of as selection_of

# Data formats: records
from .data import Dataset as Dataset
from .data import Sample as Sample
from .data import Box as Box
from .data.records import OUTLINE as OUTLINE
from .data.records import Point as Point
from .data.records import Size as Size
from .data import Problem as Problem
from .data import ProblemError as ProblemError
from .data.records import report_problems as report_problems
from .data import Predictions as Predictions
from .data import ClassIds as ClassIds
from .data.predictions import outlines_in as outlines_in
from .data.placing import OVERHANG as OVERHANG

# Data formats: files
from .data import Source as Source
from .data import AnnotationFile as AnnotationFile
from .data.annotations import head_of as head_of
from .data.images import is_image as is_image
from .data.source import is_clutter as is_clutter
from .data.unread import foreign_labels as foreign_labels
from .data.writing import copy_image as copy_image
from .data.opening import existing as existing
from .data.opening import DEMO_PREFIX as DEMO_PREFIX

# Data formats: the names of classes, splits, folders and files
from .data.names import class_name as class_name
from .data.classes import align_classes as align_classes
from .data.names import SPLITS as SPLITS
from .data import UNSPLIT as UNSPLIT
from .data.names import SPLIT_WORDS as SPLIT_WORDS
from .data import split_named as split_named
from .data.names import split_of_folder as split_of_folder
from .data.names import IMAGE_WORDS as IMAGE_WORDS
from .data.names import LABEL_WORDS as LABEL_WORDS
from .data.names import is_for_images as is_for_images
from .data.names import is_for_labels as is_for_labels
from .data.names import NameIndex as NameIndex
from .data.names import folder_of as folder_of
from .data.names import place_of as place_of
from .data.names import stem_of as stem_of

# Near-duplicates and leaks
from .data.inspection import examine as examine
from .data.duplicates import Duplicates as Duplicates
from .runs.fingerprints import load_fingerprints as load_fingerprints

# Judges, for `mmx data audit`
from .interfaces.audit import CrossValidation as CrossValidation
from .data.folds import Fold as Fold
from .interfaces.audit import Opinion as Opinion
from .interfaces.audit import Suspect as Suspect
from .interfaces.audit import Verdict as Verdict

# Reports and pictures
from .report.blocks import Block as Block
from .report.blocks import Section as Section
from .report.blocks import Table as Table
from .report.blocks import Picture as Picture
from .report.blocks import Explorer as Explorer
from .report.blocks import Card as Card
from .report.blocks import Finding as Finding
from .report.blocks import Kind as Kind
from .report.pages import write_sections as write_sections
from .report.pictures import viewable as viewable
from .report.pictures import data_url as data_url
from .report.pictures import BOX_COLOURS as BOX_COLOURS
from .report.pictures import as_viewable as as_viewable
from .report.pictures import draw_tag as draw_tag
from .report.pictures import font as font
from .report.charts import figure_url as figure_url
from .report.charts import lines_url as lines_url
from .report.drawing import draw_found as draw_found
from .report.drawing import draw_named as draw_named

# Settings: a config as plain data
from .utils.nested import Settings as Settings
from .config.sections import section as section
from .data.settings import DataSettings as DataSettings
from .config.sections import optional_section as optional_section
from .plugins.manager import build_light as build_light
from .utils.nested import as_list as as_list
from .utils.nested import change as change
from .utils.nested import dict_at as dict_at
from .config.overrides import value_at as value_at
from .config.overrides import apply_overrides as apply_overrides
from .config.fitting import fit_input_size as fit_input_size

# Recipes, for `mmx train` with no config
from .interfaces.recipe import Advice as Advice
from .interfaces.recipe import Situation as Situation
from .config.sizing import image_side as image_side
from .config.sizing import side_for_objects as side_for_objects
from .engine.starting import starting_model as starting_model

# Training
from .engine.sampler import Draw as Draw
from .engine.loaders import build_loader as build_loader
from .engine.building import building as building
from .engine.device import choose_device as choose_device
from .engine.device import use_fast_layout as use_fast_layout
from .engine.dataset import filling_later as filling_later
from .engine.budget import from_each_class as from_each_class
from .engine.device import has_fast_bfloat16 as has_fast_bfloat16
from .utils.distributed import group as group
from .utils.distributed import on_main as on_main

# Errors
from .utils.errors import MmxError as MmxError
from .utils.errors import OptionError as OptionError
from .utils.errors import DownloadError as DownloadError
from .utils.errors import DiskFullError as DiskFullError
from .utils.errors import did_you_mean as did_you_mean
from .utils.errors import describe as describe
from .utils.errors import require as require

# Messages. `count` gives "3 images", `some` "a, b and 3 more", and `shown` a path as the user would type it
from .utils.messages import log as log
from .utils.messages import warn_once as warn_once
from .utils.messages import progress as progress
from .utils.messages import Advance as Advance
from .utils.messages import count as count
from .utils.messages import some as some
from .utils.messages import percent as percent
from .utils.messages import clock as clock
from .utils.files import shown as shown
from .utils.messages import spreadsheet_safe as spreadsheet_safe

# Files, threads and processes. `spread` takes items evenly from a list, and `cv2` loads without a display
from .utils.files import cache_dir as cache_dir
from .utils.files import drop_least_recent as drop_least_recent
from .utils.files import replacing as replacing
from .utils.files import free_name as free_name
from .utils.files import refuse_overwriting as refuse_overwriting
from .utils.files import write_text as write_text
from .utils.machine import cpu_flags as cpu_flags
from .utils.machine import map_ahead as map_ahead
from .utils.machine import map_in_processes as map_in_processes
from .utils.machine import usable_cores as usable_cores
from .utils.sampling import in_turns as in_turns
from .utils.sampling import spread as spread
from .openmmlab.opencv import cv2 as cv2
