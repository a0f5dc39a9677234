"""Compiles a whole model, frame by frame as TI's provider does."""

from .execute import run_model
from .graph import Graph
from .importer import import_subgraph
from .kernels import run_piece
from .partition import partition, schedule
from .quantizer import quantize


class Compiler:
    def __init__(self, model, options):
        self.graph, self.options = Graph(model), options
        self.groups = partition(self.graph, options)
        self.steps = schedule(self.graph, self.groups)
        subgraphs = [[self.graph.nodes[index] for index in group] for group in self.groups]
        self.float_nets = [import_subgraph(self.graph, nodes, options.release) for nodes in subgraphs]
        self._pieces = [self.graph.piece(nodes) for nodes in subgraphs]
        self.frames = []

    def add_frame(self, frame):
        """Run in float, so that each subgraph is calibrated on inputs that no other has rounded."""

        def run_subgraph(number, tensors):
            piece = self._pieces[number]
            return zip(
                piece["outputs"], run_piece(piece, [tensors[name] for name in piece["inputs"]]), strict=True
            )

        self.frames.append(run_model(self.steps, run_subgraph, frame))

    def finish(self):
        """Each subgraph's integer net, with its roundings."""
        return [quantize(net, self.frames, self.options) for net in self.float_nets]
