BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
# The training side's build: the one that was last installed, or else gpu on a host that has one.
EXTRA ?= $(or $(shell cat .venv/extra 2>/dev/null),$(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu),cpu)
AIRFLOW := apache-airflow==3.3.2 apache-airflow-providers-apache-spark==6.3.4
IN_PARALLEL := --numprocesses 2 --dist loadfile
SERVERS := .venv-airflow/bin/airflow .tools/minio/bin/minio .tools/hadoop
SPARK_SIDE := -m 'not slow' --ignore tests/training --ignore tests/benchmarks tests
DEVICE := cuda
GPU_SHARDS := runs/gpu-shards
# At 475 tables, this many rows take 34 MiB, which is little enough to copy to another host.
GPU_ROWS := 8000
WITHIN := timeout --foreground --verbose --kill-after 5
INSTALL_JAVA := apt-get update -q && apt-get install -qy default-jre-headless
LIST_DEPENDENCIES := import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*(line for line in project["dependencies"] if not line.startswith("pyspark")), sep="\n")

# uv installs no bytecode. If Python stored none either, each process would compile pandas anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow test-long test-oldest test-newest test-gpu gpu-shards lint dist study bench bench-short bench-more java

setup: $(UV) java
	@# Both builds of FBGEMM own the same files, so removing one damages the other.
	$(UV) sync --locked --extra $(EXTRA) $(if $(filter-out $(EXTRA),$(shell cat .venv/extra 2>/dev/null)),--reinstall-package fbgemm-gpu --reinstall-package fbgemm-gpu-cpu)
	@echo $(EXTRA) > .venv/extra
	-@$(MAKE) --silent .venv/lofar.jsa

# Only a speed-up, so setup goes on if Java cannot make it.
.venv/lofar.jsa: uv.lock
	$(BIN)/python -m lofar_spark.ranking.warm_up

demo: $(UV) java
	$(UV) sync --locked --inexact --no-dev
	$(BIN)/lofar demo

test: setup
	$(BIN)/pytest $(IN_PARALLEL) -m 'not slow'

test-slow: setup dist $(SERVERS)
	$(BIN)/pytest $(IN_PARALLEL) -m 'slow and not long'

test-long: setup dist $(SERVERS)
	$(BIN)/pytest $(IN_PARALLEL) -m long

# The lowest version of each dependency that pyproject.toml allows.
test-oldest: .tools/python3.10/bin/python $(UV) java
	$(UV) venv --quiet --allow-existing --python $< .venv-oldest
	$(UV) pip compile --quiet --python $< --resolution lowest-direct --no-deps pyproject.toml -o .venv-oldest/lowest.txt
	$(UV) pip install --quiet --python .venv-oldest -c .venv-oldest/lowest.txt -e . --group test
	.venv-oldest/bin/pytest $(IN_PARALLEL) $(SPARK_SIDE)

# The newest version of each, whatever the lock says.
test-newest: .tools/python3.13/bin/python $(UV) java
	$(UV) venv --quiet --allow-existing --python $< .venv-newest
	$(UV) pip install --quiet --python .venv-newest --upgrade -e . --group test
	.venv-newest/bin/pytest $(IN_PARALLEL) $(SPARK_SIDE)

# Neither runs `setup`, which needs Java and a network. BIN may be any environment with TorchRec.
test-gpu gpu-shards: export PYTHONPATH := $(CURDIR)/training$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu: export PYTHONUNBUFFERED := 1
ifeq ($(DEVICE),cpu)
test-gpu: export CUDA_VISIBLE_DEVICES :=
endif

# The limits add up to under ten minutes. A GPU is scarce, so the benchmark runs even if a test fails.
# It has no target, since shards this small cost more to read for each row than full ones.
test-gpu:
	$(WITHIN) 60 $(BIN)/python -m tests.training.device_check $(DEVICE)
	test -d $(GPU_SHARDS)/wide || $(WITHIN) 60 $(MAKE) gpu-shards
	LOFAR_TEST_DEVICE=$(DEVICE) LOFAR_TEST_PLANTED=$(GPU_SHARDS)/planted \
		$(WITHIN) 280 $(BIN)/python -m pytest --verbose tests/training/test_cuda.py; tests=$$?; \
	$(WITHIN) 170 $(BIN)/python -m benchmarks.training_speed \
		--run $(GPU_SHARDS)/wide --seconds 10 --target 0 && exit $$tests

gpu-shards:
	@$(BIN)/python -c 'import pyspark' 2>/dev/null || { echo "Writing shards needs PySpark, which \
	$(BIN)/python lacks. Run make gpu-shards after make setup, and copy $(GPU_SHARDS) here." >&2; exit 1; }
	rm -rf $(GPU_SHARDS)/planted $(GPU_SHARDS)/wide
	$(BIN)/python -m tests.training.gpu_shards $(GPU_SHARDS) $(GPU_ROWS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel, and a list and an archive of all that it needs except PySpark, which a platform has.
dist: $(UV)
	rm -rf build dist
	$(UV) build --quiet --wheel
	$(UV) export --quiet --locked --no-dev --no-emit-project --no-hashes --prune pyspark -o build/requirements.txt
	$(UV) run --quiet --no-project --python '>=3.11' python -c '$(LIST_DEPENDENCIES)' > dist/requirements.txt
	$(UV) pip install --quiet --no-deps --target build/packages -r build/requirements.txt dist/*.whl
	tar -C build/packages -I 'gzip -1' -cf dist/lofar-packages.tar.gz .

study: setup
	$(BIN)/python -m benchmarks.study conf/study-small.yaml

bench: setup
	$(BIN)/python -m benchmarks.speed

bench-short: setup
	$(BIN)/python -m benchmarks.speed --short --again

bench-more: setup
	$(BIN)/python -m benchmarks.joint_speed
	$(BIN)/python -m benchmarks.width
	$(BIN)/python -m benchmarks.one_map
	$(BIN)/python -m benchmarks.plan_speed
	$(BIN)/python -m benchmarks.training_speed

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || \
	if ! command -v apt-get >/dev/null; then \
		echo "Spark needs Java 17: conda install -c conda-forge openjdk=17" >&2; exit 1; \
	elif [ "$$(id -u)" = 0 ]; then $(INSTALL_JAVA); \
	elif sudo -n true 2>/dev/null; then sudo sh -c '$(INSTALL_JAVA)'; \
	else echo "Spark needs Java 17: sudo sh -c '$(INSTALL_JAVA)'" >&2; exit 1; fi

.tools/bin/uv:
	python3 -m pip install --quiet --target .tools uv || \
		curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL=.tools/bin sh
	test -x $@

.venv-airflow/bin/airflow: | $(UV)
	$(UV) venv --quiet --clear .venv-airflow
	$(UV) pip install --quiet --no-config --python .venv-airflow $(AIRFLOW)

.tools/minio/bin/minio:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/minio --override-channels -c conda-forge minio-server

.tools/hadoop: tests/production/hadoop/pom.xml
	mvn --quiet --batch-mode -f $< dependency:copy-dependencies \
		-DexcludeGroupIds=org.slf4j -DoutputDirectory=$(CURDIR)/$@

.tools/python%/bin/python:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/python$* --override-channels -c conda-forge python=$*
