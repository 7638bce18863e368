import sys

import pytest

from tests.support.job_users import move_to_own_pid_namespace

move_to_own_pid_namespace()
sys.exit(pytest.main())
