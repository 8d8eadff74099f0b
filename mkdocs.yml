site_name: purerl
site_description: Reinforcement learning as pure JAX functions
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# With this hook, paths below start at the repository's root.
hooks: [docs/tools/mkdocs_hook.py]
watch: [README.md, notebooks, purerl]

nav:
  - Home: README.md
  - Notebooks:
      - notebooks/1_quick_start.ipynb
      - notebooks/2_policy_gradient.ipynb
      - notebooks/3_reinforce_to_ppo.ipynb
      - notebooks/4_importance_sampling.ipynb
      - notebooks/5_compose_a_loss.ipynb
      - notebooks/6_sweeps.ipynb
      - notebooks/7_your_own.ipynb
  - Algorithms:
      - Overview: docs/algorithms.md
      - REINFORCE: docs/algorithms/reinforce.md
      - Q actor-critic: docs/algorithms/qac.md
      - A2C: docs/algorithms/a2c.md
      - Off-policy A2C: docs/algorithms/off_policy_a2c.md
      - TRPO: docs/algorithms/trpo.md
      - PPO: docs/algorithms/ppo.md
      - PPO with a KL penalty: docs/algorithms/ppo_kl.md
      - DQN: docs/algorithms/dqn.md
      - PQN: docs/algorithms/pqn.md
      - DDPG: docs/algorithms/ddpg.md
      - TD3: docs/algorithms/td3.md
      - SAC: docs/algorithms/sac.md
  - Using it:
      - Composing: docs/composing.md
      - docs/own-agents.md
      - docs/schedules.md
      - Your own loop: docs/loop.md
      - docs/networks.md
      - docs/environments.md
      - docs/gymnasium.md
      - docs/suites.md
      - docs/other-packages.md
      - Exact answers: docs/tabular.md
      - Exporting a policy: docs/export.md
      - Errors: docs/errors.md
      - docs/command.md
      - docs/sweeps.md
      - Studies: docs/studies.md
      - Search: docs/search.md
      - Run folders: docs/run-folders.md
      - Devices: docs/devices.md
      - From other libraries: docs/migrating.md
  - docs/results.md
  - docs/performance.md
  - docs/reference.md
  - Project:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

extra_css:
  - https://unpkg.com/katex@0.16.22/dist/katex.min.css
extra_javascript:
  - https://unpkg.com/katex@0.16.22/dist/katex.min.js
  - https://unpkg.com/katex@0.16.22/dist/contrib/auto-render.min.js
  - docs/javascripts/equations.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warnings: false }
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
