"""Which files FindModel takes, and how it shares the cache with huggingface_hub."""

import json
import os
import unittest

import huggingface_hub

from lm.hub.fake_hub import REPOSITORY, Reply
from lm.hub.hub_testing import MODEL, SHAPE, WEIGHTS, HubTestCase, contents


def index(*shards):
    return json.dumps({"weight_map": {f"w{i}": s for i, s in enumerate(shards)}}).encode()


class NameTest(HubTestCase):
    def test_a_local_path_wins(self):
        (self.home / REPOSITORY).mkdir(parents=True)
        self.assertEqual(self.find(), self.home / REPOSITORY)
        (self.home / "org/org/x").mkdir(parents=True)
        caller = str(self.home / "org")
        self.assertEqual(
            self.find("org/x", BUILD_WORKING_DIRECTORY=caller), self.home / "org/org/x"
        )
        (self.home / "org/file").touch()
        self.refused("org/file is a file", "org/file")
        self.assertEqual(self.requests(), 0)

    def test_what_cannot_be_a_hub_name_makes_no_request(self):
        names = ["/absent/gpt2", "./x", "../absent", "a/b/c", "gpt2", "a/b/", "a--b/c", "a/b?c"]
        names += [f"{REPOSITORY}@{revision}" for revision in ["", "../../x", "/x", "a//b", "a\tb"]]
        for name in names:
            with self.subTest(name):
                self.refused("does not exist. Name a folder", name)
        self.assertEqual(self.requests(), 0)
        self.assertEqual(list(self.home.iterdir()), [])

    def test_a_mistyped_folder_names_both_possibilities(self):
        self.refused("folder runs/a does not exist.*Hub has no such model", "runs/a")
        self.refused("folder runs/a does not exist.*HF_HUB_OFFLINE", "runs/a", HF_HUB_OFFLINE="1")
        self.assertEqual(list(self.home.iterdir()), [])

    def test_revisions(self):
        for ref in ["v1", "refs/pr/1", "50%?#é"]:
            files = MODEL | {"config.json": ref.encode()}
            commit = self.hub.publish(files, ref)
            self.assertEqual(contents(self.find(f"{REPOSITORY}@{ref}")), files)
            self.assertEqual((self.stored / "refs" / ref).read_text(), commit)
        self.assertEqual(contents(self.find(f"{REPOSITORY}@{self.commit}")), MODEL)
        self.refused("no such revision", f"{REPOSITORY}@absent")


class FilesTest(HubTestCase):
    def test_only_what_is_wanted(self):
        self.assertEqual(contents(self.find(kind="shape")), SHAPE)
        self.assertEqual(contents(self.find()), MODEL)
        self.assertEqual(self.stderr.count("downloading model.safetensors 2/2"), 1)
        self.refused("no adapter_config.json", kind="adapter")
        adapter = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"lora"}
        self.hub.publish(MODEL | adapter)
        self.assertEqual(contents(self.find(kind="adapter")), adapter)

    def test_the_order_of_weights(self):
        choices = [
            {
                "model.safetensors.index.json": index("a #1.safetensors", "x/b.safetensors"),
                "a #1.safetensors": b"a",
                "x/b.safetensors": b"b",
            },
            {"pytorch_model.bin": b"whole"},
            {"pytorch_model.bin.index.json": index("1.bin", "1.bin"), "1.bin": b"1"},
        ]
        for first, expected in enumerate(choices):
            self.hub.publish(SHAPE | {k: v for files in choices[first:] for k, v in files.items()})
            self.assertEqual(contents(self.find()), SHAPE | expected)
        self.hub.publish(SHAPE)
        self.refused("has no weights")

    def test_a_bad_index(self):
        outside = [
            "../../../../../x.bin",
            str(self.home / "x.bin"),
            "a/../../x.bin",
            "x\0.bin",
            "",
            3,
        ]
        cases = [(index(name), "not a file of the repository") for name in outside]
        cases += [(index("gone.bin"), "has no gone.bin"), (b"{}", "weight_map"), (b"[", "JSON")]
        for text, message in cases:
            with self.subTest(text):
                self.hub.publish(SHAPE | {"model.safetensors.index.json": text})
                self.refused(message)
        self.assertFalse([r for r in self.hub.front.log if r.path.endswith("x.bin")])
        self.assertFalse((self.stored / "snapshots").exists())

    def test_a_push_during_the_download_is_not_mixed_in(self):
        newer = self.hub.publish(dict.fromkeys(MODEL, b"newer"), "next")

        def push(request, reply):
            if reply.code == 200:
                self.hub.refs["main"] = newer

        self.hub.front.fault = push
        self.assertEqual(contents(self.find()), MODEL)
        self.assertEqual(self.find().name, newer)


class CacheTest(HubTestCase):
    def python(self, name, **options):
        return huggingface_hub.hf_hub_download(
            REPOSITORY,
            name,
            cache_dir=self.cache,
            endpoint=self.hub.front.url,
            token=False,
            **options,
        )

    def test_a_cached_model_costs_one_request_at_most(self):
        folder = self.find()
        self.requests()
        for name, env, count in [
            (REPOSITORY, {}, 1),
            (f"{REPOSITORY}@{self.commit}", {}, 0),
            (REPOSITORY, {"HF_HUB_OFFLINE": "True"}, 0),
        ]:
            self.assertEqual((self.find(name, **env), self.stderr), (folder, ""))
            self.assertEqual(self.requests(), count)

    def test_a_new_commit_reuses_unchanged_files(self):
        self.find()
        self.requests()
        files = MODEL | {"config.json": b"{ }"}
        self.hub.publish(files)
        self.assertEqual(contents(self.find()), files)
        self.assertEqual(self.hub.store.log, [])

    def test_a_failed_update_leaves_the_cached_commit(self):
        folder = self.find()
        commit = self.hub.publish(MODEL | {"model.safetensors": b"newer"})
        self.hub.store.fault = lambda request, reply: Reply(403)
        self.refused("403")
        self.assertEqual(self.find(HF_HUB_OFFLINE="1"), folder)
        self.refused("unset HF_HUB_OFFLINE", f"{REPOSITORY}@{commit}", HF_HUB_OFFLINE="1")

    def test_offline_needs_everything(self):
        self.python("config.json")
        self.refused("unset HF_HUB_OFFLINE", kind="shape", HF_HUB_OFFLINE="1")
        self.find(kind="shape")
        self.refused("unset HF_HUB_OFFLINE", HF_HUB_OFFLINE="1")

    def test_a_deleted_blob_is_fetched_again(self):
        (self.find() / "model.safetensors").resolve().unlink()
        self.assertEqual(contents(self.find()), MODEL)

    def test_a_ref_cannot_lead_out_of_the_cache(self):
        (self.home / "elsewhere").symlink_to(self.find())
        (self.stored / "refs/main").write_text(str(self.home / "elsewhere"))
        self.refused("unset HF_HUB_OFFLINE", HF_HUB_OFFLINE="1")

    def test_where_the_cache_is(self):
        env = {}
        for variable, value, cache in [
            ("XDG_CACHE_HOME", str(self.home / "x"), "x/huggingface/hub"),
            ("HF_HOME", "~/h", "h/hub"),
            ("HF_HUB_CACHE", "c", "c"),
        ]:
            env[variable] = value
            self.assertEqual(self.find(kind="shape", **env).parents[2], self.home / cache)
        (self.home / "file").touch()
        self.refused("Set HF_HOME", HF_HOME="file")

    def test_python_finds_our_download(self):
        folder = self.find()
        for name in MODEL:
            self.assertEqual(self.python(name, local_files_only=True), str(folder / name))
            self.assertTrue(os.readlink(folder / name).startswith("../../blobs/"))
        self.assertIs(
            huggingface_hub.try_to_load_from_cache(REPOSITORY, "vocab.txt", self.cache),
            huggingface_hub._CACHED_NO_EXIST,
        )
        scan = huggingface_hub.scan_cache_dir(self.cache)
        self.assertEqual((scan.warnings, scan.size_on_disk), ([], sum(map(len, MODEL.values()))))

    def test_we_find_pythons_download(self):
        # Python takes a store with the endpoint's host name for part of the Hub.
        self.hub.store.url = self.hub.store.url.replace("127.0.0.1", "localhost")
        for name in MODEL:
            self.python(name)
        self.requests()
        self.assertEqual(
            (self.find(HF_HUB_OFFLINE="1") / "model.safetensors").read_bytes(), WEIGHTS
        )
        self.assertEqual(contents(self.find()), MODEL)
        self.assertEqual({request.method for request in self.hub.front.log}, {"HEAD"})


if __name__ == "__main__":
    unittest.main()
