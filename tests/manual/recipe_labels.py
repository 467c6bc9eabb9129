"""The files and models of "COCO detection" and "A Kaggle list", in docs/image-recipes.md."""

import json

from tests.vision.images import picture

PHOTOS = 70
BREEDS = ["pug", "boston bull", "dingo"]


def write_data(folder):
    (coco := folder / "coco/train2017").mkdir(parents=True, exist_ok=True)
    (dogs := folder / "dogs/train").mkdir(parents=True, exist_ok=True)
    (folder / "dogs/test").mkdir(exist_ok=True)
    for number in range(PHOTOS):
        picture(60, 40, number).save(coco / f"{number}.jpg")
        (dogs / f"{number:04x}.jpg").write_bytes((coco / f"{number}.jpg").read_bytes())
    picture(60, 40, 0).save(folder / "dogs/test/ffff.jpg")
    boxes = [
        {"image_id": number, "category_id": 1 + 2 * box, "bbox": [10, 5 + box, 30, 25], "iscrowd": 0}
        for number in range(PHOTOS)
        for box in range(number % 3)
    ]
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(PHOTOS)]
    categories = [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}]
    content = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "coco/instances_train2017.json").write_text(json.dumps(content))
    (folder / "dogs/labels.csv").write_text("id,breed\n" + "".join(f"{n:04x},{BREEDS[n % 3]}\n" for n in range(PHOTOS)))
    (folder / "dogs/sample_submission.csv").write_text(f"id,{','.join(BREEDS)}\nffff,0.3,0.3,0.3\n")


def prepare(folder):
    import transformers as hf

    write_data(folder)
    tiny = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    yolos = hf.YolosConfig(
        **tiny, patch_size=64, num_detection_tokens=4, use_mid_position_embeddings=False, num_labels=4
    )
    hf.YolosForObjectDetection(yolos).save_pretrained(folder / "hustvl/yolos-tiny")
    convnext = hf.ConvNextConfig(num_stages=1, hidden_sizes=[4], depths=[1], patch_size=32, num_labels=10)
    hf.ConvNextForImageClassification(convnext).save_pretrained(folder / "facebook/convnext-tiny-224")
