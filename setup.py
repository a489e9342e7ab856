"Everything is declared in pyproject.toml, except that a file outside the package has to be copied into it."

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithSkill(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:
            self.copy_file('skill.md', f'{self.build_lib}/rishi/skill.md')


setup(cmdclass={'build_py': BuildWithSkill})
