import apache_beam as beam
import pytest

from textmill.transforms import Store
from textmill.transforms.engine.pool import Pool
from textmill.transforms.engine.runners import run_on_runner


class Interrupted(beam.PTransform):
    """As by a signal's handler, which runs in the thread that Beam's runner works in."""

    name = "interrupted"

    def __init__(self, kind, arguments, store):
        super().__init__()
        self.kind, self.arguments, self.store = kind, arguments, store

    def expand(self, pipeline):
        kind, arguments = self.kind, self.arguments

        def interrupt(_):
            raise kind(*arguments)

        return pipeline | beam.Create([0]) | beam.Map(interrupt)


@pytest.mark.parametrize(("kind", "arguments"), [(KeyboardInterrupt, ()), (SystemExit, (1,))])
@pytest.mark.parametrize("options", [None, ["--runner=FnApiRunner"]])
def test_an_interruption_comes_out_of_beam_as_it_went_in(tmp_path, kind, arguments, options):
    stage = Interrupted(kind, arguments, Store(tmp_path))

    with pytest.raises(kind) as raised:
        run_on_runner(options, stage) if options else Pool(2).run(stage)

    assert raised.value.args == arguments
