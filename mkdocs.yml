site_name: vfl
site_description: Vertical federated learning with no third party
# So that the site also opens from disk.
use_directory_urls: false
exclude_docs: /hooks/
hooks:
  - docs/hooks/repository_links.py

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
