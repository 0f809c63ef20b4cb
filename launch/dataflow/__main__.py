from launch.dataflow.cli import main
from pipeline.runtime.command import launch

launch(main)
