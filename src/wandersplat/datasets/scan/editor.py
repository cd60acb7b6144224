"""`ScanEditor`: changes the edits and the scale of a loaded scan, and keeps its edits file up to date."""

from collections.abc import Sequence
from dataclasses import replace

from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.edits_file import get_edits_path, has_same_edits, read_edits_file, write_edits_file
from wandersplat.datasets.scan.scene import load_scan
from wandersplat.datasets.scene import Scene
from wandersplat.navmesh import Ground
from wandersplat.navmesh.editing.application import apply_edits
from wandersplat.navmesh.editing.edits import MapEdit
from wandersplat.utils.errors import InputError


class ScanEditor:
    """Each change is applied to the ground before it is saved, so a change that fails leaves the file as it was.

    Args:
        scene: A scan from `load_scene`.

    Attributes:
        scene: The scan with the current edits. Each change replaces it.
        alignment: Its alignment, which holds the edits.
        edits_path: The edits file.

    Raises:
        InputError: If `scene` is not a scan, or was loaded with other edits than its edits file holds.
    """

    def __init__(self, scene: Scene) -> None:
        if scene.origin is None or scene.alignment is None:
            raise InputError(f"Scene {scene.id} is not a scan, and only the map of a scan can be edited.")
        if scene.alignment.objects:
            raise InputError(f"Scene {scene.id} has inserted objects. To edit its map, load it without them.")
        self.scene = scene
        self.alignment = scene.alignment
        self.edits_path = get_edits_path(scene.origin.path)
        self._origin = scene.origin
        self._unedited_scenes = {} if self.alignment.edits else {self.alignment.scale: scene}  # at most one, by scale
        self._history: list[ScanAlignment] = []
        self._stored = read_edits_file(scene.origin.path)
        self._had_file = self._stored is not None
        if self._stored and not has_same_edits(self._stored.change_scale(self.alignment.scale), self.alignment):
            raise InputError(
                f"Scene {scene.id} was loaded with other edits than {self.edits_path} holds. "
                "To edit its map, load it again without an episodes file."
            )

    @property
    def can_undo(self) -> bool:
        """Whether `undo_change` has an effect."""
        return bool(self._history or self.alignment.edits)

    def compute_ground(self, edits: Sequence[MapEdit]) -> Ground:
        """Return the scan's ground with other edits, without saving them."""
        if tuple(edits) == self.alignment.edits:
            return self.scene.ground
        return apply_edits(self._load_unedited_scene(self.alignment).ground, edits)

    def set_edits(self, edits: Sequence[MapEdit]) -> None:
        """Replace the edits.

        Raises:
            InputError: If no ground remains, the file cannot be written, or another program has changed it.
        """
        self._commit_change(replace(self.alignment, edits=tuple(edits)))

    def set_scale(self, scale: float) -> None:
        """Set the metres per unit of the file, and build the ground again. It raises as `set_edits` does."""
        self._commit_change(self.alignment.change_scale(scale))

    def undo_change(self) -> None:
        """Revert this editor's last change or, if it has none, the last stored edit. It raises as `set_edits` does."""
        if self._history:
            self._apply_alignment(self._history[-1])
            self._history.pop()
        elif edits := self.alignment.edits:
            # An imported image is one change, however many edits it has.
            source = edits[-1].source
            remaining = tuple(edit for edit in edits if edit.source != source) if source else edits[:-1]
            self._apply_alignment(replace(self.alignment, edits=remaining))
        if not (self._had_file or self.can_undo):
            self.edits_path.unlink(missing_ok=True)
            self._stored = None

    def _commit_change(self, alignment: ScanAlignment) -> None:
        previous = self.alignment
        self._apply_alignment(alignment)
        self._history.append(previous)

    def _load_unedited_scene(self, alignment: ScanAlignment) -> Scene:
        if alignment.scale not in self._unedited_scenes:
            scene = load_scan(self._origin.path, replace(alignment, edits=()), self.scene.id, self._origin.body)
            self._unedited_scenes = {alignment.scale: scene}
        return self._unedited_scenes[alignment.scale]

    def _apply_alignment(self, alignment: ScanAlignment) -> None:
        origin = self._origin
        unedited = self._load_unedited_scene(alignment)
        scene = replace(unedited, ground=apply_edits(unedited.ground, alignment.edits))
        if read_edits_file(origin.path) != self._stored:
            raise InputError(f"Another program has changed {self.edits_path}. Open the scan again.")
        write_edits_file(origin.path, alignment)
        self._stored = read_edits_file(origin.path)
        self.alignment = alignment
        self.scene = scene.attach_origin(replace(origin, alignment=alignment))
