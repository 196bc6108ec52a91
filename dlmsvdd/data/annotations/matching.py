"""Find the image that an annotation file means. Tools write paths from other machines, or only a name or a stem."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from dlmsvdd.data.annotations.shapes import Listed
from dlmsvdd.data.listing import IMAGE_SUFFIXES, Entry
from dlmsvdd.data.namesakes import Folders, Namesakes
from dlmsvdd.data.subsets import split_among
from dlmsvdd.data.vocabulary import fold, listed


class Matcher:
    def __init__(self, images: Iterable[Entry]) -> None:
        self._index, self._by_path = Namesakes[Entry](), defaultdict[str, list[Entry]](list)
        self._folders = set[str]()
        for image in images:
            *folders, name = map(fold, image.parts)
            self._folders.add("/".join(folders))
            for key in dict.fromkeys([name, posixpath.splitext(name)[0]]):
                self._index.add(key, (*folders,), image)
                self._by_path["/".join([*folders, key])].append(image)

    def find(self, wanted: Listed) -> list[Entry]:
        """The images that fit best: none, one, or the same picture in several formats. Raises ValueError for a tie."""
        near = (*map(fold, wanted.source.parts[:-1]),)
        paths = [posixpath.normpath(fold(each).replace("\\", "/")) for each in wanted.paths if each]
        places = [(path, posixpath.normpath(posixpath.join(*start, path))) for path in paths for start in (near, ())]
        for _, place in places:
            if found := next(filter(None, map(self._by_path.get, _with_any_suffix(place))), None):
                return [
                    each for each in found if each.parts[-1] in {posixpath.basename(one) for one in wanted.paths}
                ] or found
        # Where the folder that it names is there, a namesake in another is another picture.
        if wanted.embedded or any("/" in path and posixpath.dirname(place) in self._folders for path, place in places):
            return []
        tie: list[Entry] = []
        for path in paths:
            found = self._elsewhere(path, near, wanted.split)
            if len({each.parts[:-1] for each in found}) == 1:
                return found
            tie = tie or found
        if tie:
            raise ValueError(f"'{wanted.paths[0]}' could be any of {listed((each.name for each in tie), 3)}")
        return []

    def _elsewhere(self, path: str, near: Folders, given_split: str | None) -> list[Entry]:
        *folders, name = path.split("/")
        found = next(filter(None, (self._index.likest(each, (*folders,), near) for each in _with_any_suffix(name))), [])
        split = given_split or split_among(near)
        alike = [each for each in found if split_among(each.parts[:-1]) == split]
        # So is a namesake in another split, unless a list says that it belongs in this one.
        return alike or [each for each in found if given_split or not split or not split_among(each.parts[:-1])]


def _with_any_suffix(path: str) -> list[str]:
    """The path, and then its stem: the image may have been converted since."""
    stem, suffix = posixpath.splitext(path)
    return [path, stem] if suffix in IMAGE_SUFFIXES else [path]
