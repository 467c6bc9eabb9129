import io
import zipfile


def archive(members, method=zipfile.ZIP_DEFLATED):
    """A zip with the same bytes on every run."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as made:
        for name, data in members.items():
            made.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def zipped(data, method=zipfile.ZIP_DEFLATED):
    return archive({"data": data}, method)
